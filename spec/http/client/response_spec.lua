local ev = require "evloop"
local helpers = require "spec.support.helpers"
local mocking = require "spec.http.client.mocking"
local sockets = require "spec.support.sockets"

local await, failure_of = ev.await, helpers.failure_of
local CHUNKED, OK, closing = mocking.CHUNKED, mocking.OK, mocking.closing
local get, mock, reply = mocking.get, mocking.mock, mocking.reply
local stalling, until_closed, until_true =
  mocking.stalling, mocking.until_closed, mocking.until_true

sockets.each_mode(function()
  mocking.set_up()

  describe("a response", function()
    it("has its headers in lower case, and cookies apart", function()
      local lines = "Set-Cookie: a=1, b\r\nX-A: 1\r\nset-cookie: c=2\r\nx-a: 2\r\n"
      local server =
        mock("HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 A\r\nB: c\r\n\r\n" .. reply(404, "no", lines))
      assert.same({
        status = 404,
        headers = {
          ["set-cookie"] = { "a=1, b", "c=2" },
          ["x-a"] = "1, 2",
          ["content-length"] = "2",
        },
        body = "no",
        url = server.url .. "/",
      }, get(server.url))
    end)

    it("may end with its connection", function()
      local server = mock(closing "HTTP/1.0 200 OK\n\nall of it")
      assert.equal("all of it", get(server.url).body)
      assert.equal("all of it", get(server.url).body)
    end)

    it("is an error if it is cut short, malformed or too long", function()
      for text, code in pairs {
        [""] = "eof",
        ["HTTP/1.1 200 OK\r\n"] = "eof",
        [OK:sub(1, -2)] = "eof",
        [CHUNKED .. "2\r\nok\r\n"] = "eof",
        ["SSH-2.0\r\n"] = "protocol",
        [CHUNKED .. "x\r\n"] = "protocol",
        [reply(200, "ok", "Content-Length: 3\r\n")] = "protocol",
        [reply(200, "plain", "Content-Encoding: gzip\r\n")] = "protocol",
        [reply(302, "", "Location: /a\r\nlocation: /b\r\n")] = "protocol",
        ["HTTP/1.1 101 X\r\n\r\n"] = "protocol",
        [reply(200, "123456")] = "limit",
        [CHUNKED .. "3\r\n123\r\n3\r\n456\r\n0\r\n\r\n"] = "limit",
        ["HTTP/1.0 200 OK\r\n\r\n123456"] = "limit",
      } do
        local server = mock(closing(text))
        local err =
          failure_of(mocking.client:request { url = server.url .. "/?secret", max_body = 5 })
        assert.same({ code, server.url .. "/?secret" }, { err.code, err.url }, text)
        assert.is_nil(err.message:find "secret")
      end
    end)
  end)

  describe("a streamed body", function()
    local function open(server, timeout)
      return get({ url = server.url, stream = true, timeout = timeout }).body
    end

    it("gives its connection back at its end, and not before", function()
      local server = mock(OK)
      local first <close> = open(server)
      local other <close> = open(server)
      assert.equal(2, server.connections)
      assert.equal("ok", await(first:read_all()))
      assert.equal("ok", get(server.url).body)
      assert.equal("ok", await(other:read_all()))
      assert.is_nil(await(first:read()))
      assert.equal(2, server.connections)
    end)

    it("closes its connection at its end if the client has been closed", function()
      local ended = ev.promise()
      local server = mock(function(stream)
        stream:write(OK)
        ended:resolve(stream:read())
        await(ended)
      end)
      local body <close> = open(server)
      mocking.client:close()
      assert.equal("ok", await(body:read_all()))
      assert.is_nil(await(ev.timeout(ended, 20000))) -- an idle one would stay for 30 s
    end)

    it("closes its connection if it is closed or dropped unread", function()
      local server = mock(CHUNKED)
      open(server):close()
      until_closed(server)
      await(ev.spawn(function()
        open(server)
      end))
      until_true(function()
        collectgarbage()
        return server.open == 0
      end)
      assert.equal(2, server.connections)
    end)

    it("times out only while it is being read", function()
      local go = ev.promise()
      local server = mock(function(stream)
        stream:write(CHUNKED)
        await(go)
        stream:write "1\r\nx\r\n"
      end)
      local body <close> = open(server, 40)
      await(ev.sleep(80))
      go:resolve()
      assert.equal("x", await(body:read()))
      assert.equal("timeout", failure_of(body:read()).code)
    end)

    it("cancels a body function that is waiting, at its close or its end", function()
      for answer, method in pairs { [CHUNKED] = "close", [OK] = "read_all" } do
        local server, stopped = mock(stalling(answer)), ev.promise()
        local function idle()
          stopped:resolve(select(2, pcall(await, ev.promise())))
        end
        local body <close> = get({ url = server.url, body = idle, stream = true }).body
        await(ev.sleep(5))
        assert.equal("pending", stopped:state())
        await(body[method](body))
        assert.equal("cancelled", await(ev.timeout(stopped, 30000)).code)
      end
    end)

    it("can be read while the request's body is being sent, whose failure is reported", function()
      local reports <close> = helpers.collect_reports()
      local heard = ev.promise()
      local server = mock(function(stream)
        stream:write(CHUNKED)
        await(stream:pipe_to(stream))
      end)
      local function talk(out)
        out:write "ping"
        await(heard)
        error("gone", 0)
      end
      local body <close> = get({ url = server.url, body = talk, stream = true }).body
      assert.equal("ping", await(body:read_exactly(4)))
      heard:resolve()
      assert.equal("closed", failure_of(body:read()).code)
      server.serving:cancel()
      ev.run()
      assert.same({ 1, "gone" }, { #reports, reports[1].err })
    end)
  end)
end)
