local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local mocking = require "spec.http.client.mocking"
local sockets = require "spec.support.sockets"

local await, failure_of = ev.await, helpers.failure_of
local OK, get, mock = mocking.OK, mocking.get, mocking.mock
local moved, reply, stalling = mocking.moved, mocking.reply, mocking.stalling

sockets.each_mode(function()
  mocking.set_up()

  describe("a redirect", function()
    it("keeps or drops the method and the body, by its status", function()
      for _, case in ipairs {
        { 301, "POST", "GET" },
        { 302, "POST", "GET" },
        { 302, "PUT", "PUT" },
        { 303, "PUT", "GET" },
        { 307, "POST", "POST" },
        { 308, "POST", "POST" },
      } do
        local server, kept = mock(moved(case[1], "../é x?q#part"), OK), case[3] ~= "GET"
        local headers = { ["Content-Type"] = "a/b", ["Content-Length"] = 1 }
        headers["Content-Disposition"] = "inline"
        local response =
          get { url = server.url .. "/a/b/c", method = case[2], body = "x", headers = headers }
        assert.equal(server.url .. "/a/%C3%A9%20x?q", response.url)
        assert.equal(case[3], server.heads[2]:match "%u+")
        assert.equal(kept and "x" or "", server.bodies[2])
        assert.equal(kept, server.heads[2]:find "Content%-" ~= nil)
        assert.equal(1, server.connections)
      end
    end)

    it("takes only harmless headers to another origin, and no secret back from it", function()
      for _, user in ipairs { "", "me:secret@" } do
        local home
        local away = mock(function(stream)
          stream:write(moved(307, home.url))
        end)
        home = mock(moved(302, "/next"), moved(302, away.url), OK)
        local headers = { COOKIE = "secret", Host = "secret", ["X-Api-Key"] = "secret" }
        headers.Accept, headers.Range, headers["If-Range"] = { 1, 2 }, "bytes=1-", "tag"
        headers.Authorization = user == "" and "secret" or nil
        local own <close> = http.client { proxy = false, headers = headers }
        await(own:request("http://" .. user .. home.url:sub(8)))
        assert.equal(home.heads[1]:match "\n.*", home.heads[2]:match "\n.*")
        assert.matches("Authorization", home.heads[2])
        for _, head in ipairs { away.heads[1], home.heads[3] } do
          assert.is_nil(head:find "secret" or head:find "Authorization")
          assert.matches("Host: 127.*Accept: 1\r\nAccept: 2", head)
          assert.matches("\nRange: bytes=1-", head, 1, true)
          assert.matches("\nIf-Range: tag", head, 1, true)
        end
      end
    end)

    it("is an error if it cannot be followed", function()
      local function write(out)
        out:write "x"
      end
      for cause, request in pairs {
        ["more than 10"] = { url = mock(moved(302, "/")).url },
        ["more than 1$"] = { url = mock(moved(302, "/"), moved(302, "/"), OK).url, redirects = 1 },
        ["only once"] = { url = mock(moved(307, "/"), OK).url, body = write },
        ["'file'"] = { url = mock(moved(302, "file:///x")).url },
        ["backslash"] = { url = mock(moved(302, "/\\localhost")).url },
      } do
        local err = failure_of(mocking.client:request(request))
        assert.same({ "redirect", 3 }, { err.code, err.status // 100 })
        assert.matches(cause, err.message)
      end
      assert.equal("ok", get({ url = mock(moved(303, "/"), OK).url, body = write }).body)
      assert.equal("ok", get({ url = mock(moved(302, "/"), OK).url, redirects = 1 }).body)
    end)

    it("is a result with no Location, or if none are to be followed", function()
      assert.equal(302, get(mock(reply(302, "")).url).status)
      assert.equal(302, get({ url = mock(moved(302, "/")).url, redirects = 0 }).status)
    end)

    it("does not wait for its own body", function()
      local server = mock(stalling(reply(302, "long", "Location: /\r\n"):sub(1, -2)), OK)
      assert.equal("ok", get(server.url).body)
    end)
  end)
end)
