local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http_core = require "evloop.http_core"
local mocking = require "spec.http.client.mocking"
local programs = require "spec.support.programs"
local sockets = require "spec.support.sockets"

local await, failure_of = ev.await, helpers.failure_of
local OK, closing, get = mocking.OK, mocking.closing, mocking.get
local mock, reply, until_closed = mocking.mock, mocking.reply, mocking.until_closed
local until_true = mocking.until_true

sockets.each_mode(function(mode)
  mocking.set_up()

  describe("a connection", function()
    it("that is stale is replaced once, if the request can safely be sent again", function()
      local server = mock(OK, closing "", OK, closing "")
      get(server.url)
      assert.equal("ok", get({ url = server.url, method = "PUT", body = "x" }).body)
      assert.equal("x", server.bodies[3])
      assert.equal("eof", failure_of(mocking.client:request(server.url)).code)
      assert.equal(5, #server.heads)
      for _, case in ipairs { { "POST", "" }, { "GET", "HTTP" }, { "PUT", "", function() end } } do
        server = mock(OK, closing(case[2]), OK)
        get(server.url)
        failure_of(mocking.client:request { url = server.url, method = case[1], body = case[3] })
        assert.equal(2, #server.heads)
      end
    end)

    it("is not reused after a close, or after bytes that nobody asked for", function()
      for _, answer in ipairs {
        closing(OK),
        OK .. "x",
        reply(200, "ok", "Connection: close\r\n"),
      } do
        local server = mock(answer, OK)
        get(server.url)
        until_closed(server)
        assert.equal("ok", get({ url = server.url, body = "x" }).body)
      end
    end)

    it("is checked for what came while the loop did not run", function()
      local peer
      local server = mock(function(stream)
        peer = stream
        stream:write(OK)
      end, OK)
      get(server.url)
      local request = ev.exclusive(function()
        peer:write(reply(408, ""))
        return mocking.client:request { url = server.url, body = "x" }
      end)
      assert.equal(200, await(request).status)
    end)

    it("closes after its idle time, or with its client", function()
      local near, far = sockets.pair()
      local start = ev.now()
      assert.is_true(http_core.set_idle(near, 20))
      assert.is_nil(await(far:read()))
      assert.is_true(ev.now() - start >= 20)
      assert.same({ false, false }, { http_core.reuse(near) })

      local server = mock(OK)
      get(server.url)
      local late = mocking.client:request(server.url)
      mocking.client:close()
      assert.equal("ok", await(late).body)
      until_closed(server)
      assert.equal("closed", failure_of(mocking.client.request, mocking.client, server.url).code)
    end)

    it("closes if a finaliser closes its client", function()
      local server = mock(OK)
      get(server.url)
      setmetatable({}, {
        __gc = function()
          mocking.client:close()
        end,
      })
      collectgarbage()
      until_closed(server)
    end)

    it("is one of a bounded number that are kept", function()
      local all = ev.promise()
      local server
      server = mock(function(stream)
        if #server.heads == 300 then
          all:resolve()
        end
        await(all)
        stream:write(OK)
      end)
      local requests = {}
      for index = 1, 300 do
        requests[index] = mocking.client:request(server.url)
      end
      await(ev.await_all(requests))
      until_true(function()
        return server.open <= 256
      end)
      get(server.url)
      assert.equal(300, server.connections)
    end)

    it("that is idle keeps no loop alive, and is no leftover #unchecked", function()
      local stdout = programs.output(
        [[
        local debug, http = require "evloop.debug", require "evloop.http"
        local listener = require("evloop.net").listen()
        local url = ("http://%s:%d"):format(listener:address())
        local function get()
          local request, stream = http.request(url), ev.await(listener:accept())
          stream:write "HTTP/1.1 204 X\r\n\r\n"
          print(ev.await(request).status)
          return stream
        end
        debug.keep()
        local peer = get()
        ev.run()
        local leftovers = debug.reset()
        print(#leftovers, leftovers[1].text:find("descriptor", 1, true) ~= nil)
        peer = get()
      ]],
        mode
      )
      assert.equal("204\n1\ttrue\n204\n", stdout) -- the one is the server's end
    end)
  end)
end)
