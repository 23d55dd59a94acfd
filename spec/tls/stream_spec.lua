local ev = require "evloop"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"

local await, expect_error, failure_of = ev.await, secure.expect_error, helpers.failure_of

local function random_pieces(count)
  local sizes, pieces = { 1, 100, 8191, 8192, 16383, 16384, 16385, 65536, 100000 }, {}
  for index = 1, count do
    local size = sizes[math.random(#sizes)]
    pieces[index] = ("%d,"):format(index):rep(size // 2 + 1):sub(1, size)
  end
  return pieces
end

secure.each_mode(function(mode)
  describe("a TLS stream", function()
    it("carries writes of any size in order, both ways at once", function()
      math.randomseed(7)
      for _, where in ipairs { {}, { path = sockets.free_path() } } do
        local client, server = secure.pair(nil, nil, where)
        local pieces = random_pieces(300)
        for _, stream in ipairs { client, server } do
          stream:write(table.unpack(pieces))
          stream:shutdown()
        end
        local received = await(ev.await_all { client:read_all(), server:read_all() })
        assert.is_true(received[1] == table.concat(pieces))
        assert.is_true(received[2] == received[1])
      end
    end)

    it("gives every record that has arrived, though no more comes", function()
      local client, server = secure.pair()
      for _, size in ipairs { 65535, 65536, 65537, 66000, 70000, 131072 } do
        client:write "x"
        await(client:flush())
        client:write(("y"):rep(size))
        await(client:flush())
        for _ = 1, size // 1000 do
          await(server:read_exactly(1000))
        end
        assert.equal(("y"):rep(size % 1000 + 1), await(server:read_exactly(size % 1000 + 1)))
      end
    end)

    it("loses nothing to a read that times out", function()
      local client, server = secure.pair()
      client:write "half"
      assert.equal("timeout", sockets.code_of(ev.timeout(server:read_line(), 5)))
      client:write " a line\n"
      assert.equal("half a line", await(server:read_line()))
    end)

    it("goes on reading after its shutdown", function()
      local client, server = secure.pair()
      client:write "question"
      await(client:shutdown())
      assert.equal("question", await(server:read_all()))
      server:write "answer"
      assert.equal(0, await(server:close()))
      assert.equal("answer", await(client:read_all()))
      assert.is_nil(await(client:read()))
    end)

    it("fails if it is cut off without the closing alert, and keeps what came", function()
      local client, server = secure.pair(nil, nil, { path = sockets.free_path() })
      server:write "all of it?"
      await(server:flush())
      server:abort()
      expect_error("eof", "without TLS's closing alert", failure_of(client:read_all()))
      assert.equal("all of it?", await(client:read()))
      assert.equal("eof", sockets.code_of(client:read()))
      assert.equal(0, await(client:close()))
    end)

    it("is not reported by serve if its peer goes, in the handshake or after it", function()
      local reports <close> = helpers.collect_reports()
      for _, where in ipairs { {}, { path = sockets.free_path() } } do
        local listener = require("evloop.net").listen(where)
        local serving = listener:serve(function(stream)
          await(await(tls.wrap(stream, secure.server())):read_all())
        end)
        sockets.dial(listener):close()
        await(tls.wrap(sockets.dial(listener), secure.client())):abort()
        listener:close()
        await(serving)
      end
      ev.run()
      assert.equal(0, #reports)
    end)

    it("waits for room to send the closing alert", function()
      local client, server = secure.pair(nil, nil, { path = sockets.free_path() })
      local function fill(stream, most)
        for count = 0, most - 1 do
          stream:write "x"
          if stream:flush():state() == "pending" then
            return count
          end
        end
        return most
      end
      local room = fill(client, 1e6)
      client:abort()
      server:abort()
      client, server = secure.pair(nil, nil, { path = sockets.free_path() })
      assert.equal(room, fill(client, room))
      local closing = client:close()
      assert.equal("pending", closing:state())
      assert.equal(room, #await(server:read_all()))
      assert.equal(0, await(closing))
    end)

    it("holds a writer back, and counts what a close could not deliver", function()
      local client, server = secure.pair()
      assert.equal("pending", client:write(sockets.FLOOD):state())
      local err = failure_of(client:close(20))
      assert.equal("timeout", err.code)
      assert.is_true(err.undelivered > 0)
      assert.equal("ECONNRESET", sockets.code_of(server:read_all()))
    end)

    it("fails a write to a peer that has gone, without SIGPIPE", function()
      local client, server = secure.pair()
      server:abort()
      local code = sockets.code_of(client:write(sockets.FLOOD))
      assert.is_true(code == "EPIPE" or code == "ECONNRESET")
    end)

    it("keeps one stream's failure from another", function()
      local client, server = secure.pair()
      local reading = sockets.waiter(client:read_line())
      expect_error("tls", "mismatch", (secure.attempt { host = "other.test" }))
      server:write "fine\n"
      assert.equal("fine", await(reading))
    end)

    it("says goodbye when it is collected", function()
      local listener <close> = require("evloop.net").listen()
      local _, port = listener:address()
      ev.spawn(function()
        await(tls.connect("127.0.0.1", port, secure.client()))
      end)
      local server = await(tls.wrap(sockets.own(await(listener:accept())), secure.server()))
      local reading = server:read_all()
      while reading:state() == "pending" do
        collectgarbage()
        await(ev.sleep(1))
      end
      assert.equal("", await(reading))
    end)

    for _, ending in ipairs { "", "os.exit(0)" } do
      it("sends its queue and the closing alert at the end of a program " .. ending, function()
        local listener <close> = require("evloop.net").listen()
        local source = secure.dir:script [[
          local ev, tls = require "evloop", require "evloop.tls"
          if %s then ev.event_loop_start() end
          stream = ev.await(tls.connect("localhost", %d, { ca_file = dir .. "/ca.pem" }))
          stream:write(("x"):rep(8 << 20))
          %s]]
        source = source:format(mode == "background", select(2, listener:address()), ending)
        local running = require("evloop.process").run { os.getenv "EVLOOP_LUA", "-e", source }
        local server = await(tls.wrap(sockets.own(await(listener:accept())), secure.server()))
        assert.equal(8 << 20, #await(server:read_all()))
        assert.same({ code = 0, stdout = "", stderr = "" }, await(running))
      end)
    end

    it("lets the state close in the middle of a handshake", function()
      local source = [[
        local net, tls = require "evloop.net", require "evloop.tls"
        local listener = net.listen()
        local stream = ev.await(net.connect(listener:address()))
        tls.wrap(stream, { verify = false })
        stream:write "never sent"
        print "done"]]
      assert.equal("done\n", (programs.output(source, mode)))
    end)
  end)

  describe("STARTTLS", function()
    it("sends earlier writes as they are, and later ones encrypted", function()
      local client, server = sockets.pair()
      server:write(sockets.FLOOD, "go ahead\n")
      local accepting = tls.wrap(server, secure.server())
      server:write "secret\n"
      local flushing, reading = server:flush(), sockets.waiter(server:read_line())
      assert.equal(#sockets.FLOOD, #await(client:read_exactly(#sockets.FLOOD)))
      assert.equal("go ahead", await(client:read_line()))
      assert.equal(client, await(tls.wrap(client, secure.client())))
      assert.equal("secret", await(client:read_line()))
      client:write "reply\n"
      assert.equal("reply", await(reading))
      assert.equal(server, await(accepting))
      await(flushing)
    end)

    it("refuses plain text that is in the buffer", function()
      local client, server = sockets.pair()
      client:write "STARTTLS\nsmuggled\n"
      assert.equal("STARTTLS", await(server:read_line()))
      expect_error("tls", "unread plain text", failure_of(tls.wrap(server, secure.server())))
      assert.equal("closed", sockets.code_of(server:read_line()))
    end)

    it("fails on plain text that is still in the socket", function()
      local client, server = sockets.pair()
      client:write "smuggled\n"
      assert.equal("tls", sockets.code_of(tls.wrap(server, secure.server())))
      assert.equal("closed", sockets.code_of(server:read_line()))
    end)

    it("refuses while a read is pending", function()
      local stream = sockets.pair()
      local reading = sockets.waiter(stream:read())
      expect_error("tls", "read of plain text", failure_of(tls.wrap(stream, secure.client())))
      assert.equal("closed", await(reading))
    end)

    it("refuses a stream that is shut down or closed", function()
      local stream = sockets.pair()
      await(stream:shutdown())
      expect_error("closed", "shut down", failure_of(tls.wrap(stream, secure.client())))
      expect_error("closed", "is closed", failure_of(tls.wrap(stream, secure.client())))
    end)

    for name, interrupt in pairs {
      cancelled = function(_, _, shaking)
        shaking:cancel()
      end,
      closed = function(stream)
        stream:close()
      end,
      refused = function(_, peer)
        peer:write "this is not TLS\n"
      end,
    } do
      it("fails the reads and writes that wait for a handshake that is " .. name, function()
        ev.await(ev.spawn(function()
          local stream, peer = sockets.pair()
          local shaking = tls.wrap(stream, secure.client())
          local shaken, reading = sockets.waiter(shaking), sockets.waiter(stream:read())
          stream:write "secret"
          local flushing = sockets.waiter(stream:flush())
          interrupt(stream, peer, shaking)
          assert.equal(name == "refused" and "tls" or name, await(shaken))
          assert.same({ "closed", "closed" }, { await(reading), await(flushing) })
          assert.equal(6, failure_of(stream:close()).undelivered)
          assert.is_nil(await(peer:read_all()):find "secret")
        end))
      end)
    end
  end)
end)
