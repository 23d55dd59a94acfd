local ev = require "evloop"
local helpers = require "spec.support.helpers"
local serving = require "spec.http.server.serving"
local sockets = require "spec.support.sockets"

local await = ev.await
local ask, get, reply, send = serving.ask, serving.get, serving.reply, serving.send

local UPGRADE = get("/", "Connection: upgrade\r\nUpgrade: echo\r\n")

local function answering(...)
  local results = table.pack(...)
  return serving.start(function()
    return table.unpack(results, 1, results.n)
  end)
end

local function write_hello(out)
  await(out:write "hel")
  await(ev.sleep(1))
  await(out:write "lo")
end

describe("a reply of http.serve", function()
  sockets.each_mode(function()
    serving.forbid_reports()

    it("has the handler's headers, a date, and the library's framing", function()
      local server <close> = answering(299, {
        ["Set-Cookie"] = { "a=1", "b=2" },
        age = 3,
        ["Transfer-Encoding"] = "gzip",
        connection = "keep-alive",
      }, "body")
      local before = os.time()
      local answer = ask(server, get())
      local dates = {}
      for second = before - 1, os.time() + 1 do
        dates[os.date("!%a, %d %b %Y %H:%M:%S GMT", second)] = true
      end
      assert.is_true(dates[answer.headers.date])
      answer.headers.date = nil
      local headers = { ["set-cookie"] = "a=1|b=2", age = "3", ["content-length"] = "4" }
      assert.same({ status = 299, headers = headers, body = "body" }, answer)
    end)

    it("keeps the handler's date, and closes if that or the client asks", function()
      local server <close> = serving.start(function(request)
        return 200, { Date = "then", Connection = request.query.connection }
      end)
      for _, text in ipairs { get "/?connection=close", get("/", "Connection: close\r\n") } do
        local answer, client = ask(server, text)
        assert.same(
          { date = "then", connection = "close", ["content-length"] = "0" },
          answer.headers
        )
        assert.is_nil(await(client:read()))
      end
    end)

    it("may come from a promise", function()
      local server <close> = serving.start(ev.async(serving.echo))
      assert.equal("/a", ask(server, get "/a").body)
    end)

    for name, case in pairs {
      ["HEAD of a string"] = { "HEAD", 200, nil, "body", length = "4" },
      ["HEAD with only a length"] = { "HEAD", 200, { ["content-length"] = 9 }, length = "9" },
      ["HEAD of a function"] = { "HEAD", 200, nil, error },
      ["204"] = { "GET", 204, { ["content-length"] = 4 }, "body" },
      ["304"] = { "GET", 304, nil, "body" },
      ["304 with a length"] = { "GET", 304, { ["content-length"] = 9 }, error, length = "9" },
    } do
      it("has no body for " .. name, function()
        local server <close> = answering(case[2], case[3], case[4])
        local client = send(server, serving.request(case[1], "/"):rep(2))
        for _ = 1, 2 do
          local answer = serving.head(client)
          assert.same({ case[2], case.length }, { answer.status, answer.headers["content-length"] })
        end
        client:shutdown()
        assert.is_nil(await(client:read()))
      end)
    end

    it("to HTTP/1.0 keeps the connection only if asked, and never has chunks", function()
      local server <close> = serving.start(function(request)
        return 200, nil, request.path == "/" and "hello" or write_hello
      end)
      local answer, client = ask(server, "GET / HTTP/1.0\r\n\r\n")
      assert.same({ "close", nil }, { answer.headers.connection, await(client:read()) })
      answer, client = ask(server, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
      assert.equal("keep-alive", answer.headers.connection)
      client:write "GET /more HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
      answer = reply(client)
      assert.same({ "close", "hello" }, { answer.headers.connection, answer.body })
      assert.is_nil(answer.headers["transfer-encoding"])
    end)

    it("sends a function's head and each write before the function goes on", function()
      local steps = { ev.promise(), ev.promise() }
      local server <close> = answering(200, nil, function(out)
        await(steps[1])
        out:write "one"
        await(steps[2])
      end)
      local client = send(server, get())
      assert.equal("chunked", serving.head(client).headers["transfer-encoding"])
      steps[1]:resolve()
      assert.equal("one", serving.chunk(client))
      client:write(get())
      steps[2]:resolve()
      assert.equal("", serving.chunk(client))
      assert.equal("one", reply(client).body)
    end)

    it("sends a function's writes with a length that is given", function()
      local server <close> = answering(200, { ["content-length"] = 5 }, write_hello)
      local answer = ask(server, get())
      assert.same({ "hello", nil }, { answer.body, answer.headers["transfer-encoding"] })
    end)

    it("sends a stream, or as much as a length says, and closes it", function()
      local source
      local server <close> = serving.start(function(request)
        source = sockets.holding "hello"
        return 200, { ["content-length"] = request.query.length }, source
      end)
      local client = sockets.dial(server)
      local bodies = { ["/"] = "hello", ["/?length=4"] = "hell", ["/?length=0"] = "" }
      for target, expected in pairs(bodies) do
        client:write(get(target))
        assert.equal(expected, reply(client).body)
        await(ev.sleep(1))
        assert.equal("closed", sockets.code_of(source:read()))
      end
    end)

    for _, leave in ipairs { "close", "abort" } do
      for name, text in pairs { ["no body"] = get(), ["a body"] = serving.post("/", "abc") } do
        it(("is cancelled at the %s of a client that has sent %s"):format(leave, name), function()
          for _, reads in ipairs { false, true } do
            local cancelled = ev.promise()
            local server <close> = serving.start(function(request)
              return 200,
                nil,
                function()
                  if reads then
                    await(request.body:read_all())
                  end
                  serving.hang(cancelled)
                end
            end, { timeouts = { body = 100 } })
            local client = send(server, text)
            serving.head(client)
            client[leave](client)
            await(cancelled)
          end
        end)
      end
    end

    local framings = { ["in chunks"] = {}, ["with a length"] = { ["content-length"] = 5 } }
    for name, headers in pairs(framings) do
      it(("sends a stream %s to a client that has closed its side"):format(name), function()
        local source, feeder = sockets.pair()
        local server <close> = answering(200, headers, source)
        local client = send(server, get())
        await(client:shutdown())
        await(ev.sleep(20))
        feeder:write "hello"
        feeder:close()
        assert.equal("hello", reply(client).body)
      end)

      for _, leave in ipairs { "close", "abort" } do
        it(("gives up a silent stream %s after its client's %s"):format(name, leave), function()
          local source, feeder = sockets.pair()
          local server <close> = serving.start(function()
            return 200, headers, source
          end, { timeouts = { body = 30 } })
          local client = send(server, get())
          serving.head(client)
          client[leave](client)
          local ok, bytes = pcall(await, feeder:read())
          assert.is_true(ok and bytes == nil or bytes.code == "ECONNRESET")
        end)
      end
    end

    it("is not reported when its client leaves while it is being written", function()
      local server <close> = serving.start(function(request)
        return 200,
          nil,
          request.path == "/" and sockets.FLOOD or function(out)
            local _ <close> = out
            while true do
              await(out:write(sockets.FLOOD))
            end
          end
      end)
      for _, path in ipairs { "/", "/function" } do
        local client = send(server, get(path))
        serving.head(client)
        client:abort()
      end
      await(server:close())
    end)

    describe("is a 500 that tells nothing, and is reported, after", function()
      for cause, results in pairs {
        ["from 200 to 599, got nil"] = {},
        ["from 200 to 599, got string"] = { "200" },
        ["from 200 to 599, got 100"] = { 100 },
        ["headers must be a table, got string"] = { 200, "body" },
        ["the handler of GET / must return"] = { "body" },
        ["got a promise: await it first"] = { 200, {}, ev.promise() },
        ["control byte"] = { 200, { location = "/\r\nInjected: 1" } },
        ["a string, a stream or a function, got table"] = { 200, nil, {} },
        ["is 3, but the body has 4 bytes"] = { 200, { ["content-length"] = 3 }, "body" },
        ["101 needs a function"] = { 101 },
      } do
        it(cause, function()
          local reports <close> = helpers.collect_reports()
          local server <close> = answering(table.unpack(results, 1, 3))
          local answer = ask(server, get())
          assert.same({ 500, "Internal Server Error\n" }, { answer.status, answer.body })
          assert.matches(cause, reports[1].err, 1, true)
        end)
      end

      it("an error of another stream, and the connection goes on", function()
        local reports <close> = helpers.collect_reports()
        local server <close> = serving.start(function(request)
          await(request.body:read_all())
          return 200, nil, await(sockets.holding("abc"):read_all(tonumber(request.query.limit)))
        end)
        local client = send(server, serving.post("/?limit=1", "x"), get())
        assert.equal(500, reply(client).status)
        assert.equal("abc", reply(client).body)
        assert.same({ 1, "limit" }, { #reports, reports[1].err.code })
        assert.matches("reply_spec.lua", reports[1].traceback)
      end)
    end)

    describe("is reset, and reported, if", function()
      for cause, body in pairs {
        ["its function fails"] = function()
          return function(out)
            write_hello(out)
            error "broken"
          end
        end,
        ["its function fails with the stream in a <close> variable"] = function()
          return function(out)
            local _ <close> = out
            write_hello(out)
            error "broken"
          end
        end,
        ["its function returns a string, which would be lost"] = function()
          return function(out)
            write_hello(out)
            return "world"
          end
        end,
        ["its function writes too little"] = function()
          return write_hello, 6
        end,
        ["its function writes too much"] = function()
          return write_hello, 4
        end,
        ["its stream is too short"] = function()
          return sockets.holding "hello", 6
        end,
      } do
        it(cause, function()
          local reports <close> = helpers.collect_reports()
          local server <close> = serving.start(function()
            local source, length = body()
            return 200, { ["content-length"] = length }, source
          end)
          assert.equal("ECONNRESET", sockets.code_of(ask, server, get()))
          await(server:close())
          ev.run()
          assert.equal(1, #reports)
        end)
      end
    end)

    it("is reset if its function aborts it", function()
      local server <close> = answering(200, nil, function(out)
        write_hello(out)
        out:abort()
      end)
      assert.equal("ECONNRESET", sockets.code_of(ask, server, get()))
    end)

    it("that is reset leaves whole the replies before it", function()
      local _ <close> = helpers.collect_reports()
      for _, body in ipairs {
        function(out)
          out:abort()
        end,
        error,
      } do
        local server <close> = serving.start(function(request)
          return 200, nil, request.path == "/bad" and body or "whole"
        end)
        local client = sockets.dial(server)
        local first = client:read_until("whole"):next()
        client:write(get() .. get "/bad")
        assert.matches("^HTTP/1.1 200", await(first))
        assert.equal("ECONNRESET", sockets.code_of(reply, client))
      end
    end)

    it("with 101 hands the connection over, free of time-outs, and tells of the close", function()
      local server <close> = serving.start(function()
        return 101,
          { upgrade = "echo" },
          function(stream, closing)
            function closing.callback()
              stream:write("closing ", tostring(closing.begun), "\n")
            end
            for line in stream:lines() do
              stream:write(line, "\n")
            end
          end
      end, { timeouts = { idle = 10, body = 10 } })
      local client = send(server, UPGRADE, "early\n")
      local answer = serving.head(client)
      answer.headers.date = nil
      assert.same({ status = 101, headers = { upgrade = "echo", connection = "Upgrade" } }, answer)
      assert.equal("early", await(client:read_line()))
      await(ev.sleep(40))
      server:close()
      assert.equal("closing true", await(client:read_line()))
      client:shutdown()
      assert.is_nil(await(client:read()))
    end)

    it("with 101 becomes a 400 if the client has not asked for it", function()
      local server <close> = answering(101, { upgrade = "echo" }, error)
      assert.equal(400, ask(server, get()).status)
    end)
  end)
end)
