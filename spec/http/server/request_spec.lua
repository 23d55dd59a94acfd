local ev = require "evloop"
local helpers = require "spec.support.helpers"
local serving = require "spec.http.server.serving"
local sockets = require "spec.support.sockets"

local await = ev.await
local ask, get, post, reply, send =
  serving.ask, serving.get, serving.post, serving.reply, serving.send

local CHUNKED = "Transfer-Encoding: chunked\r\n"
local EXPECTING = serving.request("POST", "/", "Expect: 100-continue\r\nContent-Length: 4\r\n")

describe("a request to http.serve", function()
  sockets.each_mode(function()
    serving.forbid_reports()

    local function request_of(text)
      local seen
      local server <close> = serving.start(function(request)
        seen = request
        return 200
      end)
      local _, client = ask(server, text)
      return seen, client
    end

    it("has its own headers, however like those of earlier requests they are", function()
      for _, value in ipairs { "aa", "aa", "ab", "a", "", ("a"):rep(300), "aa" } do
        for _, name in ipairs { "Accept", "ACCEPT", "Adjust", "X-" .. ("a"):rep(40) } do
          local fields = ("%s: %s\r\nUser-Agent: %s\r\nuser-agent: b\r\n"):format(name, value, name)
          local headers = request_of(serving.request("GET", "/", fields)).headers
          assert.same(
            { host = "test", [name:lower()] = value, ["user-agent"] = name .. ", b" },
            headers
          )
          headers.host = "changed"
        end
      end
    end)

    it("has its parts, which outlive it", function()
      local fields = "X-Twice: 1\r\nx-twice: 2\r\n"
      local request, client = request_of(serving.request("PUT", "/a%20b+c?x=1&x=2&y=a+b", fields))
      assert.equal("PUT", request.method)
      assert.equal("/a%20b+c?x=1&x=2&y=a+b", request.target)
      assert.equal("/a b+c", request.path)
      assert.same({ x = { "1", "2" }, y = "a b" }, request.query)
      assert.same({ host = "test", ["x-twice"] = "1, 2" }, request.headers)
      assert.same({ client:address() }, { request:peer() })
      assert.equal(
        "closed",
        sockets.code_of(function()
          return request.body
        end)
      )
    end)

    it("has a path and a query even if its target has neither", function()
      local request = request_of(get "http://example.test")
      assert.same(
        { "/", {}, "example.test" },
        { request.path, request.query, request.headers.host }
      )
    end)

    it("keeps what middleware changes and adds", function()
      local request = request_of(get "/a")
      request.path, request.user, request[1], request.headers.added = "/b", "ada", true, "yes"
      assert.same({ "/b", "ada", true }, { request.path, request.user, request[1] })
      assert.equal("yes", request.headers.added)
      assert.is_nil(request.version)
    end)

    it("has a context of its own", function()
      local id = ev.context()
      id:set "server"
      local server <close> = serving.start(function(request)
        local before = id:get()
        id:set(request.path)
        return 200, nil, function(out)
          out:write(before, " ", id:get())
        end
      end)
      local client = send(server, get "/1", get "/2")
      assert.equal("server /1", reply(client).body)
      assert.equal("server /2", reply(client).body)
    end)

    it("may arrive byte by byte", function()
      local server <close> = serving.start(serving.echo)
      local client = sockets.dial(server)
      for byte in (post("/a", "b") .. "\r\n" .. get "/c"):gmatch "." do
        client:write(byte)
        await(ev.sleep(0))
      end
      assert.equal("/ab", reply(client).body)
      assert.equal("/c", reply(client).body)
    end)

    it("is answered in order when pipelined, even after the client's shutdown", function()
      local server <close> = serving.start(function(request)
        if request.path == "/1" then
          await(ev.sleep(5))
        end
        return serving.echo(request)
      end)
      local chunked =
        serving.request("POST", "/3", CHUNKED, "1\r\nx\r\n1\r\ny\r\n0\r\nA: b\r\n\r\n")
      local client = send(server, get "/1", post("/2", "body"), chunked, get "/4")
      client:shutdown()
      for _, expected in ipairs { "/1", "/2body", "/3xy", "/4" } do
        assert.equal(expected, reply(client).body)
      end
      assert.is_nil(await(client:read()))
    end)

    describe("whose body is left unread", function()
      local smuggled = get "/smuggled"
      local readers = {
        untouched = function() end,
        opened = function(request)
          assert(request.body)
        end,
        begun = function(request)
          await(request.body:read(3))
        end,
        closed = function(request)
          await(request.body:close())
        end,
      }
      for name, read in pairs(readers) do
        it("is never taken for the next: " .. name, function()
          local paths = {}
          local server <close> = serving.start(function(request)
            paths[#paths + 1] = request.path
            read(request)
            return 200, nil, request.path
          end)
          local text = post("/small", "abc" .. smuggled)
          local _, client = ask(server, text:sub(1, -#smuggled - 1))
          client:write(smuggled, post("/next", "abc"))
          assert.equal("/next", reply(client).body)

          local head = serving.request("POST", "/chunked", CHUNKED)
          for _, first in ipairs { head .. "ff\r\nabc", post("/large", ("x"):rep(1 << 20)) } do
            local answer, other = ask(server, first)
            assert.equal("close", answer.headers.connection)
            other:write(smuggled)
            assert.is_nil(await(other:read()))
            other:close()
          end
          assert.same({ "/small", "/next", "/chunked", "/large" }, paths)
        end)
      end

      it("has that body closed, so that a late reader gets no part of the next", function()
        local reading
        local server <close> = serving.start(function(request)
          reading = reading or sockets.waiter(request.body:read_all())
          return 202
        end)
        local _, client = ask(server, post("/", "abcd"):sub(1, -3))
        assert.equal("closed", await(reading))
        client:write("cd", get())
        assert.equal(202, reply(client).status)
      end)
    end)

    describe("that expects 100 Continue", function()
      it("gets it when the body is first wanted", function()
        local go = ev.promise()
        local server <close> = serving.start(function(request)
          await(go)
          return serving.echo(request)
        end)
        local client = send(server, EXPECTING)
        assert.equal("timeout", sockets.code_of(ev.timeout(client:read(), 20)))
        go:resolve()
        assert.equal(100, serving.head(client).status)
        client:write "body"
        assert.equal("/body", reply(client).body)
      end)

      it("gets it before a reply that may read the body later", function()
        local server <close> = serving.start(function(request)
          return 200, nil, function(out)
            return request.body:pipe_to(out)
          end
        end)
        local client = send(server, EXPECTING)
        assert.equal(100, serving.head(client).status)
        client:write "body"
        assert.equal("body", reply(client).body)
      end)

      it("gets only the reply and a close if the body is not wanted", function()
        local server <close> = serving.start(function()
          return 401
        end)
        local answer, client = ask(server, EXPECTING)
        assert.same({ 401, "close" }, { answer.status, answer.headers.connection })
        assert.is_nil(await(client:read()))
        client:close()
      end)
    end)

    describe("that is bad gets its status and a close, and is not reported:", function()
      local cases = {
        garbage = { 400, "\22\3\1\2\0" },
        ["no host"] = { 400, "GET / HTTP/1.1\r\n\r\n" },
        ["two lengths"] = { 400, serving.request("POST", "/", "Content-Length: 1\r\n" .. CHUNKED) },
        ["another version"] = { 505, "GET / HTTP/2.0\r\n\r\n" },
        ["a long target"] = { 414, get("/" .. ("x"):rep(64 << 10)) },
        ["a long head"] = { 431, get("/", "A: " .. ("x"):rep(64 << 10) .. "\r\n") },
        ["a long length"] = { 413, post("/", ("x"):rep(11)) },
        ["long chunks"] = { 413, serving.request("POST", "/", CHUNKED, ("4\r\nabcd\r\n"):rep(3)) },
        ["the handler's limit"] = { 413, post("/?limit=2", "abc") },
        ["a bad chunk"] = { 400, serving.request("POST", "/", CHUNKED, "1\r\nabc\r\n") },
        ["a short body"] = { 400, post("/", "abcd"):sub(1, -2) },
      }
      for name, case in pairs(cases) do
        it(name, function()
          local server <close> = serving.start(function(request)
            return 200, nil, await(request.body:read_all(tonumber(request.query.limit)))
          end, { max_body = 10 })
          local client = send(server, case[2])
          client:shutdown()
          local answer = reply(client)
          assert.same({ case[1], "close" }, { answer.status, answer.headers.connection })
          assert.is_nil(await(client:read()))
        end)
      end
    end)

    it("that is refused can still be sent whole, and its reply be read after that", function()
      local server <close> = serving.start(serving.echo)
      local client = send(server, serving.request("PUT", "/", "Content-Length: 99000000\r\n"))
      await(ev.sleep(50))
      client:write(sockets.FLOOD)
      await(client:flush())
      assert.equal(413, reply(client).status)
      client:close()
    end)

    it("is not reported when its client resets in the middle of the body", function()
      local reading, ended = ev.promise(), ev.promise()
      local server <close> = serving.start(function(request)
        local _ <close> = helpers.on_close(function()
          ended:resolve(request:peer())
        end)
        reading:resolve()
        return serving.echo(request)
      end)
      local client = send(server, post("/", "abcd"):sub(1, -2))
      await(reading)
      client:abort()
      assert.equal("127.0.0.1", await(ended))
    end)
  end)
end)
