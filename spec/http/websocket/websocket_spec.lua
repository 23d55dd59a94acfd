-- evloop.websocket: handshakes, promises and endings.
local certificates = require "spec.support.certificates"
local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local net = require "evloop.net"
local scenes = require "spec.http.websocket.scenes"
local websocket = require "evloop.websocket"

local await, failure_of = scenes.await, helpers.failure_of

helpers.each_mode(function()
  describe("websocket.accept", function()
    local function answer_to(changes, options, method)
      local _ <close>, _, port = scenes.serve(scenes.echo, options)
      local peer <close> = scenes.knock(port, changes, method)
      return peer.status, peer.headers
    end

    it("answers the key, with any further headers", function()
      local status, headers = answer_to(
        { Connection = "keep-alive, Upgrade", Upgrade = "WebSocket" },
        { headers = { ["Set-Cookie"] = "a=b" } }
      )
      assert.equal(101, status)
      assert.equal(scenes.ANSWER, headers["sec-websocket-accept"])
      assert.same({ "websocket", "upgrade" }, { headers.upgrade, headers.connection:lower() })
      assert.equal("a=b", headers["set-cookie"])
    end)

    it("gives 426 to a plain request, and to another version", function()
      for _, name in ipairs { "Upgrade", "Connection", "Sec-WebSocket-Version" } do
        for _, value in ipairs { false, "8" } do
          local status, headers = answer_to { [name] = value }
          assert.equal(426, status)
          assert.same({ "websocket", "13" }, { headers.upgrade, headers["sec-websocket-version"] })
        end
      end
    end)

    it("gives 400 for a bad key, another method or a body", function()
      assert.equal(400, (answer_to { ["Sec-WebSocket-Key"] = false }))
      assert.equal(400, (answer_to { ["Sec-WebSocket-Key"] = "c2hvcnQ=" }))
      assert.equal(400, (answer_to({}, nil, "POST")))
      assert.equal(400, (answer_to { ["Content-Length"] = "5" }))
    end)

    it("gives 403 to a page of another origin, unless that is listed", function()
      local listed = { origins = { "https://App.example:443" } }
      for _, case in ipairs {
        { 101, "http://localhost" },
        { 101, "https://LOCALHOST" },
        { 403, "http://localhost:8080" },
        { 403, "http://localhost.example" },
        { 403, "null" },
        { 101, "https://app.example", listed },
        { 101, "http://localhost", listed },
        { 403, "http://app.example", listed },
        { 101, "null", { origins = { "*" } } },
      } do
        assert.equal(case[1], answer_to({ Origin = case[2] }, case[3]), case[2])
      end
    end)

    it("chooses its first subprotocol that the client offers, or none", function()
      local function choice(offer)
        local _, headers = answer_to(
          { ["Sec-WebSocket-Protocol"] = offer },
          { protocols = { "b", "a" } }
        )
        return headers["sec-websocket-protocol"]
      end
      assert.equal("b", choice "a, b")
      assert.equal("a", choice "bb,a")
      assert.is_nil(choice "c")
      assert.is_nil(choice(false))
    end)

    it("echoes a message that came with the handshake and a close", function()
      local _ <close>, _, port = scenes.serve(scenes.echo)
      local rest = scenes.frame(0x81, "early", true) .. scenes.frame(0x88, "", true)
      local peer <close> = scenes.knock(port, nil, nil, rest)
      assert.equal("early", (select(2, peer:read())))
      peer:read_close()
    end)

    it("closes with 1000 when the function returns, after all that it sent", function()
      local _ <close>, url = scenes.serve(function(ws)
        ws:send(("a"):rep(4 << 20))
      end)
      local ws <close> = await(websocket.connect(url))
      assert.equal(4 << 20, #await(ws:receive()))
      assert.is_nil(await(ws:receive()))
      assert.equal(1000, ws.close_code)
    end)

    it("reports the function's failure once, and tells the peer only 1011", function()
      local reports <close> = helpers.collect_reports()
      local server, url = scenes.serve(function()
        error "a secret"
      end)
      local ws <close> = await(websocket.connect(url))
      assert.is_nil(await(ws:receive()))
      assert.same({ 1011, "" }, { ws.close_code, ws.close_reason })
      await(server:close())
      ev.run()
      assert.equal(1, #reports)
      assert.matches("a secret", reports[1].err)
    end)

    it("reports nothing if the peer leaves while the function sends", function()
      for _, leave in ipairs {
        function(peer)
          peer.stream:abort()
        end,
        function(peer)
          peer.stream:shutdown()
        end,
        function(peer)
          peer:send(0x88, "")
        end,
      } do
        local ended = ev.promise()
        local _ <close>, _, port = scenes.serve(function(ws)
          local _ <close> = helpers.on_close(function()
            ended:resolve()
          end)
          while true do
            ev.await(ws:send(("a"):rep(100000)))
          end
        end, { close_timeout = 10 })
        local peer <close> = scenes.knock(port)
        peer:read()
        leave(peer)
        await(ended)
      end
    end)

    it("says 1001 when the server closes", function()
      local server, url = scenes.serve(scenes.echo)
      local ws <close> = await(websocket.connect(url))
      local closed = server:close()
      assert.is_nil(await(ws:receive()))
      assert.equal(1001, ws.close_code)
      await(closed)
    end)

    it("says 1001 to a handshake that ends after the server began to close", function()
      local server
      server = http.serve({}, function(request)
        server:close()
        return websocket.accept(request, scenes.echo)
      end)
      local ws <close> = await(websocket.connect("ws://127.0.0.1:" .. select(2, server:address())))
      assert.is_nil(await(ws:receive()))
      assert.equal(1001, ws.close_code)
      await(server:close())
    end)

    it("cancels the function when the server's time is up, answered or not", function()
      for _, answers in ipairs { true, false } do
        local cleaned_up = false
        local server, _, port = scenes.serve(function()
          local _ <close> = helpers.on_close(function()
            cleaned_up = true
          end)
          ev.await(ev.sleep(math.huge))
        end, { close_timeout = math.huge })
        local peer <close> = scenes.knock(port)
        if answers then
          peer:send(0x88, "")
        end
        await(server:close(20))
        assert.is_true(cleaned_up)
      end
    end)
  end)

  describe("websocket.connect", function()
    it("sends its options, and keeps a message that came with the answer", function()
      local peer <close>, connecting = scenes.answer(
        { protocols = { "a", "b" }, headers = { Authorization = "Bearer x" } },
        { ["Sec-WebSocket-Protocol"] = "b" },
        scenes.frame(0x81, "early") .. scenes.frame(0x88, "")
      )
      local ws <close> = await(connecting)
      assert.equal("GET /a?b=c HTTP/1.1", peer.line)
      assert.equal("upgrade", peer.headers.connection:lower())
      assert.equal("a, b", peer.headers["sec-websocket-protocol"])
      assert.equal("Bearer x", peer.headers.authorization)
      assert.equal("b", ws.protocol)
      assert.equal("early", (await(ws:receive())))
    end)

    it("rejects an answer that does not fit its request", function()
      for name, cause in pairs {
        Upgrade = "another protocol",
        ["Sec-WebSocket-Accept"] = "does not match",
        ["Sec-WebSocket-Protocol"] = "subprotocol",
        ["Sec-WebSocket-Extensions"] = "extension",
      } do
        local _ <close>, connecting = scenes.answer(nil, { [name] = "other" })
        local err = failure_of(connecting)
        assert.equal("handshake", err.code)
        assert.matches(cause, err.message)
      end
    end)

    it("rejects with the status of a refusal", function()
      local _ <close>, url = scenes.serve(scenes.echo)
      local err = failure_of(websocket.connect(url, { headers = { origin = "null" } }))
      assert.same({ "handshake", 403 }, { err.code, err.status })
    end)

    it("goes through a proxy's tunnel, with TLS or without, and tells of a refusal", function()
      local dir <close> = certificates()
      local trust = { ca_file = dir / "ca.pem" }
      for scheme, tls in pairs {
        ws = false,
        wss = { certificate = dir / "server.pem", key = dir / "server.key" },
      } do
        local _ <close>, _, port = scenes.serve(scenes.echo, nil, { tls = tls or nil })
        local listener <close> = net.listen()
        local url = ("%s://localhost:%d/"):format(scheme, port)
        local options = { proxy = ("http://%s:%d"):format(listener:address()), tls = trust }
        local function ask(answer)
          local connecting = websocket.connect(url, options)
          local near = await(listener:accept())
          local head = await(near:read_until "\r\n\r\n")
          assert.equal(("CONNECT localhost:%d HTTP/1.1"):format(port), head:match "^[^\r]*")
          near:write("HTTP/1.1 ", answer, "\r\n\r\n")
          return near, connecting
        end

        local _ <close>, refused = ask "407 No"
        local err = failure_of(refused)
        assert.same({ "proxy", 407 }, { err.code, err.status })

        local far <close> = await(net.connect("127.0.0.1", port))
        local near <close>, connecting = ask "200 OK"
        local tunnel = ev.spawn(pcall, ev.await, ev.race { near:pipe_to(far), far:pipe_to(near) })
        local ws = await(connecting)
        ws:send "through"
        assert.equal("through", (await(ws:receive())))
        await(ws:close(3000))
        assert.equal(3000, ws.close_code)
        await(tunnel)
        near:abort()
        far:abort()
      end
    end)

    it("speaks wss, and verifies the server", function()
      local dir <close> = certificates()
      local tls = { certificate = dir / "server.pem", key = dir / "server.key" }
      local _ <close>, _, port = scenes.serve(scenes.echo, nil, { tls = tls })
      local url = "wss://localhost:" .. port
      failure_of(websocket.connect(url, { tls = { ca_file = dir / "other-ca.pem" } }))
      local ws <close> = await(websocket.connect(url, { tls = { ca_file = dir / "ca.pem" } }))
      local message = ("\0\xff"):rep(500000)
      ws:send(message, "binary")
      assert.is_true(message == await(ws:receive()))
      await(ws:close(3000))
      assert.equal(3000, ws.close_code)
    end)
  end)

  describe("a WebSocket", function()
    it("loses no message or kind to a time-out, a race, a cancellation or a failure", function()
      local _ <close>, url = scenes.serve(scenes.echo)
      local ws <close> = await(websocket.connect(url))
      assert.equal("timeout", failure_of(ev.timeout(ws:receive(), 1)).code)
      assert.equal("idle", await(ev.first { message = ws:receive(), idle = ev.sleep(1) }))
      local task = ev.spawn(ev.await, ws:receive())
      task:cancel()
      failure_of(task)
      ws:receive()
      ws:send "one"
      ws:send("two", "binary")
      ws:send "three"
      local failing = ev.promise()
      local all = ev.spawn(ev.await, ev.await_all { ws:receive(), ws:receive(), failing })
      assert.equal("three", (await(ws:receive())))
      failing:reject "no"
      assert.equal("no", failure_of(all))
      assert.same({ "one", "text" }, { await(ws:receive()) })
      assert.same({ "two", "binary" }, { await(ws:receive()) })
    end)

    it("lives on a pong, even one that came while the loop was held up", function()
      local peer <close>, ws = scenes.pair("server", { ping_interval = 400 })
      helpers.in_task(function()
        assert.equal(0x89, (peer:read()))
        peer:send(0x8a, "")
        peer.stream:flush()
        local resume_at = ev.now() + 410
        repeat
        until ev.now() > resume_at
        assert.equal(0x89, (peer:read()))
        assert.is_nil(ws.close_code)
      end)()
    end)

    it("lives on a message instead of a pong, but not for a second interval", function()
      local peer <close>, ws = scenes.pair("server", { ping_interval = 200 })
      local receiving = ev.spawn(await, ws:receive())
      helpers.in_task(function()
        assert.equal(0x89, (peer:read()))
        peer:send(0x81, "alive")
        assert.equal("alive", (await(receiving)))
        assert.equal(0x89, (peer:read()))
      end)()
      assert.is_nil(await(ws:receive()))
      assert.equal("the peer did not answer a ping", ws.close_reason)
    end)

    it("is ended by debug.reset when quiet, busy, behind or closing #unchecked", function()
      for state, prepare in pairs {
        quiet = function() end,
        busy = function(peer)
          for _ = 1, 5 do
            peer:send(0x89, "")
            peer:read()
          end
        end,
        behind = function(peer, ws)
          peer.stream:write(peer:frame(0x81, "unread"):rep(1000))
          await(ws:receive())
        end,
        closing = function(peer, ws)
          ws:close()
          peer:read_close()
        end,
      } do
        for _, side in ipairs { "server", "client" } do
          local peer, ws = scenes.pair(side)
          prepare(peer, ws)
          assert.same({}, select(2, debug.reset()), state)
          assert.equal(1006, ws.close_code, state)
          await(ws:close())
          repeat
          until not await(ws:receive())
          assert.same({}, (debug.reset()), state)
        end
      end
    end)

    it("can be sent to and closed by a finaliser", function()
      local peer <close>, ws = scenes.pair "client"
      local late
      setmetatable({}, {
        __gc = function()
          ws:send "last"
          ws:close(4000)
          ws:send "unheard"
          late = ws:send "late"
        end,
      })
      collectgarbage()
      assert.equal("last", (select(2, peer:read())))
      assert.equal("closed", failure_of(late).code)
      assert.equal(4000, (peer:read_close()))
    end)

    it("holds less than 6 KiB of Lua's memory on an idle server #unchecked", function()
      local _ <close>, _, port = scenes.serve(scenes.echo)
      local function used()
        collectgarbage()
        collectgarbage()
        return collectgarbage "count"
      end
      local streams, before = {}, used()
      for index = 1, 100 do
        local peer = scenes.knock(port)
        peer:send(0x81, ("a"):rep(100))
        peer:read()
        streams[index] = peer.stream
      end
      local each = (used() - before) / #streams
      for _, stream in ipairs(streams) do
        stream:abort()
      end
      assert.is_true(each < 6 + 1.5, each) -- the peer's stream counts too
    end)

    it("tells the peer how its scope has ended", function()
      local codes = require("evloop.sync").channel()
      local _ <close>, url = scenes.serve(function(ws)
        scenes.echo(ws)
        codes:send(ws.close_code)
      end)
      local function code_after(body)
        local ws = await(websocket.connect(url))
        local task = ev.spawn(function()
          local _ <close> = ws
          body()
        end)
        task:cancel()
        pcall(await, task)
        return await(codes:receive())
      end
      assert.equal(1000, code_after(os.time))
      assert.equal(
        1011,
        code_after(function()
          error "failed"
        end)
      )
      assert.equal(
        1001,
        code_after(function()
          ev.await(ev.promise())
        end)
      )
    end)

    it("raises on misuse, and names the cause", function()
      local _ <close>, url = scenes.serve(scenes.echo)
      local ws <close> = await(websocket.connect(url))
      local request = { headers = {} }
      for _, case in ipairs {
        { "string expected", ws.send, ws, {} },
        { "UTF%-8", ws.send, ws, "\xff" },
        { "'text' or 'binary'", ws.send, ws, "a", "json" },
        { "colon", ws.send, "a" },
        { "colon", ws.receive },
        { "colon", ws.send, 1 },
        { "colon", ws.receive, true },
        { "the code must be", ws.close, ws, 1006 },
        { "the code must be", ws.close, ws, 1000.5 },
        { "123 bytes", ws.close, ws, 1000, ("a"):rep(124) },
        { "UTF%-8", ws.close, ws, 1000, "\xed\xa0\x80" },
        { "ws://", websocket.connect, "localhost" },
        { "origins", websocket.connect, url, { origins = {} } },
        { "positive", websocket.connect, url, { ping_interval = 0 } },
        { "integer", websocket.connect, url, { max_message = 1.5 } },
        { "list of names", websocket.connect, url, { protocols = { "a b" } } },
        { "handshake's own", websocket.connect, url, { headers = { Upgrade = "h2c" } } },
        { "request expected", websocket.accept, print },
        { "function expected", websocket.accept, request },
        { "list of origins", websocket.accept, request, print, { origins = { "example.org" } } },
      } do
        assert.matches(case[1], failure_of(table.unpack(case, 2)))
      end
    end)
  end)
end)
