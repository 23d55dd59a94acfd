local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local mocking = require "spec.http.client.mocking"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"

local await, failure_of = ev.await, helpers.failure_of
local CHUNKED, OK, closing = mocking.CHUNKED, mocking.OK, mocking.closing
local get, mock, moved = mocking.get, mocking.mock, mocking.moved
local read_body, reply, stalling = mocking.read_body, mocking.reply, mocking.stalling
local until_closed, until_true = mocking.until_closed, mocking.until_true

sockets.each_mode(function()
  mocking.set_up()

  describe("a request", function()
    it("has an encoded target, the URL's credentials and the usual headers", function()
      local server = mock(OK)
      local place = server.url:sub(8)
      local response = get("HTTP://me:p%40ss@" .. place .. "/a b/é?x=ü#part")
      assert.equal(server.url .. "/a%20b/%C3%A9?x=%C3%BC", response.url)
      assert.equal(
        ("GET /a%%20b/%%C3%%A9?x=%%C3%%BC HTTP/1.1\r\nHost: %s\r\n"):format(place)
          .. "Authorization: Basic bWU6cEBzcw==\r\nUser-Agent: evloop\r\nAccept-Encoding: gzip\r\n",
        server.heads[1]
      )
      assert.equal(server.url .. "/b", get("HTTP://me:p%40ss@" .. place .. "/b").url)
      get { url = server.url .. "?a=1", query = { b = "x y" }, method = "post" }
      assert.matches("^POST /%?a=1&b=x%%20y .*Content%-Length: 0", server.heads[3])
      assert.is_nil(server.heads[3]:find "Authorization")
      assert.equal(1, server.connections)
    end)

    it("for a URL alone is the same on a kept connection as on a new one", function()
      for _, headers in ipairs { {}, { Host = "a.test", Range = "r" } } do
        local server = mock(OK, OK, OK, moved(302, "/b"), OK, closing "", OK)
        local own <close> = http.client { proxy = false, headers = headers }
        await(own:request("http://me:secret@" .. server.url:sub(8)))
        local first = await(own:request(server.url))
        assert.same(first, await(own:request(server.url)))
        assert.equal(server.heads[2], server.heads[3])
        assert.is_nil(server.heads[3]:find "Authorization")
        assert.equal(server.url .. "/b", await(own:request(server.url .. "/a")).url)
        assert.equal("ok", await(own:request(server.url)).body)
        assert.equal(2, server.connections)
      end
    end)

    it("has headers in any case, which replace the client's and its own", function()
      local server = mock(OK)
      local own <close> = http.client { proxy = false, headers = { ["X-A"] = 1, ["x-b"] = 2 } }
      local headers = { ["x-a"] = { 3, 4 }, HOST = "a.test", ["USER-agent"] = "u", Range = "r" }
      headers["Transfer-Encoding"], headers.Upgrade = "chunked", "h2c"
      await(own:request { url = server.url, headers = headers })
      local lines = {}
      for line in server.heads[1]:gmatch "\n([^\r]+)" do
        lines[#lines + 1] = line
      end
      table.sort(lines)
      local expected = { "HOST: a.test", "Range: r", "USER-agent: u", "x-a: 3", "x-a: 4", "x-b: 2" }
      assert.same(expected, lines)
    end)

    it("refuses options after the URL, but not the key that map passes", function()
      local server = mock(OK)
      local err = failure_of(function()
        http.request(server.url, { method = "POST" })
      end)
      assert.matches("request_spec.lua:%d+: .*one table of options", err)
      local responses = await(ev.map({ server.url }, function(...)
        return mocking.client:request(...)
      end))
      assert.equal(200, responses[1].status)
    end)

    it("raises at the caller's line for what cannot be sent", function()
      local server = mock(OK)
      for cause, request in pairs {
        ["URL has a line break"] = { url = server.url .. "/\r\nX: y" },
        ["method has a line break"] = { method = "GET\r\n" },
        ["not a valid method"] = { method = "GET /" },
        ["CONNECT"] = { method = "connect" },
        ["in its name"] = { headers = { ["a\n"] = "b" } },
        ["in its value"] = { headers = { a = "b\r\nc: d" } },
        ["proxy's URL"] = { headers = { ["Proxy-Authorization"] = "x" } },
        ["has 1 bytes"] = { headers = { ["content-length"] = 2 }, body = "x" },
        ["authorization too"] = { url = "http://a@localhost", headers = { Authorization = "x" } },
        ["a scheme"] = { url = "count" },
        ["evloop.websocket"] = { url = "ws://localhost" },
        ["'heders'"] = { heders = {} },
        ["'body'"] = { body = io.stdout },
        ["'timeout'"] = { timeout = 0 / 0 },
        ["'redirects'"] = { redirects = -1 },
        ["'max_body'"] = { max_body = 0.5 },
        ["'cafile'"] = { tls = { cafile = "x" } },
        ["must begin with http://"] = { proxy = "https://localhost" },
        ["field 'a'"] = { query = { a = print } },
      } do
        request.url = request.url or server.url
        local err = failure_of(function()
          mocking.client:request(request)
        end)
        assert.matches("request_spec.lua:%d+: bad argument to 'request'", err)
        assert.matches(cause, err, 1, true)
        assert.is_nil(err:find "%(.*%.lua:%d", err)
      end
      assert.equal(0, server.connections)
    end)

    it("sends a string, a stream or what a function writes, in chunks or counted", function()
      local server = mock(OK)
      local dir <close> = folder()
      local text = ("0123456789"):rep(30000)
      local path = dir:put("file", text)
      local function write(out)
        await(out:write(text:sub(1, 5)))
        await(ev.sleep(1))
        await(out:write(text:sub(6)))
      end
      for _, headers in ipairs { {}, { ["Content-Length"] = #text } } do
        local file = await(fs.open(path))
        for _, body in ipairs { text, file, write } do
          assert.equal("ok", get({ url = server.url, body = body, headers = headers }).body)
          assert.is_true(text == server.bodies[#server.heads])
          local chunked = server.heads[#server.heads]:find "^POST.*chunked" ~= nil
          assert.equal(body ~= text and not next(headers), chunked)
        end
        assert.equal("closed", failure_of(file:read()).code)
      end
      assert.equal(1, server.connections)
    end)

    it("fails as its body does, and the server never takes that for whole", function()
      local server, problem = mock(OK), { code = "mine" }
      local function fail(out)
        await(out:write "a part")
        await(ev.sleep(5))
        error(problem)
      end
      local function short(out)
        out:write "abc"
      end
      assert.equal(problem, failure_of(mocking.client:request { url = server.url, body = fail }))
      for _, body in ipairs { short, sockets.holding "abc" } do
        local request = { url = server.url, body = body, headers = { ["content-length"] = 4 } }
        assert.matches("3.*4", failure_of(mocking.client:request(request)).message)
      end
      until_closed(server)
      assert.same({}, server.bodies)
    end)

    it("gets a refusal that comes before its body is sent, and stops sending", function()
      local stopped = 0
      local function endless(out)
        local _ <close> = helpers.on_close(function()
          stopped = stopped + 1
        end)
        while true do
          await(out:write(("x"):rep(65536)))
        end
      end
      for _, answer in ipairs { stalling(reply(413, "no")), closing(reply(413, "no")) } do
        for _, body in ipairs { sockets.FLOOD, endless } do
          local response = get { url = mock(answer).url, body = body }
          assert.same({ 413, "no" }, { response.status, response.body })
        end
      end
      until_true(function()
        return stopped == 2
      end)
    end)

    it("goes on sending after an early success", function()
      local size = ev.promise()
      local server = mock(function(stream, head)
        stream:write(OK)
        await(ev.sleep(20))
        size:resolve(#read_body(stream, head))
      end)
      assert.equal("ok", get({ url = server.url, body = sockets.FLOOD }).body)
      assert.equal(#sockets.FLOOD, await(size))
    end)

    it("closes its connection and stops its body when it is cancelled", function()
      local server, stopped = mock(OK), ev.promise()
      local request = mocking.client:request {
        url = server.url,
        body = function()
          stopped:resolve(select(2, pcall(await, ev.promise())))
        end,
      }
      until_true(function()
        return server.heads[1]
      end)
      request:cancel()
      assert.equal("cancelled", failure_of(request).code)
      assert.equal("cancelled", await(stopped).code)
      until_closed(server)
    end)

    it("times out wherever it makes no progress", function()
      local unread = sockets.own(net.listen())
      for _, request in ipairs {
        { url = mock(stalling "").url },
        { url = mock(stalling "HTTP/1.1 200").url },
        { url = mock(stalling(OK:sub(1, -2))).url },
        { url = mock(stalling(CHUNKED .. "1\r\nx")).url },
        { url = mock(stalling "").url, body = sockets.FLOOD },
        { url = ("https://%s:%d"):format(unread:address()), tls = { verify = false } },
      } do
        local start = ev.now()
        request.timeout = 40
        local err = failure_of(mocking.client:request(request))
        assert.equal("timeout", err.code)
        assert.matches(request.url, err.message, 1, true)
        assert.is_true(ev.now() - start >= 40)
      end
    end)

    it("does not time out while bytes trickle in", function()
      local server = mock(function(stream)
        for byte in (CHUNKED .. "2\r\nok\r\n0\r\n\r\n"):gmatch "." do
          stream:write(byte)
          await(ev.sleep(1))
        end
      end)
      -- The server's sleeps are due before the limit, however late the loop is.
      assert.equal("ok", get({ url = server.url, timeout = 40 }).body)
    end)
  end)
end)
