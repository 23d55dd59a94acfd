local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"
local sys = require "sys"

local await, sleep = ev.await, ev.sleep
local FLOOD, code_of, pair, waiter = sockets.FLOOD, sockets.code_of, sockets.pair, sockets.waiter

describe("writing to a stream", function()
  sockets.each_mode(function()
    it("keeps small and large pieces in order", function()
      local stream, peer = pair()
      local pieces = {}
      for index = 1, 200 do
        pieces[index] = string.char(index):rep(index % 7 == 0 and 70000 or index * 41)
        stream:write(pieces[index])
      end
      stream:write("", 1, "-", 2.5)
      stream:shutdown()
      assert.is_true(table.concat(pieces) .. "1-2.5" == await(peer:read_all()))
    end)

    it("is pending only while the queue is over its high-water mark", function()
      local stream, peer = pair()
      assert.equal("fulfilled", stream:write("small"):state())
      local writing, flushing = stream:write(FLOOD), stream:flush()
      await(sleep(20))
      assert.same({ "pending", "pending" }, { writing:state(), flushing:state() })
      await(peer:read_exactly(5 + #FLOOD))
      assert.same({ "fulfilled", "fulfilled" }, { writing:state(), flushing:state() })
    end)

    it("lets others run between large writes, though each is ready at once", function()
      local stream, peer = pair()
      local piece, written = ("x"):rep(40000), 0
      await(ev.spawn(function()
        local writer = ev.spawn(function()
          for _ = 1, 20 do
            await(stream:write(piece))
            written = written + 1
          end
        end)
        assert.is_true(written < 20)
        await(ev.await_all { writer, peer:read_exactly(20 * #piece) })
      end))
    end)

    it("hands main code's bytes to the system at once", function()
      pair():write "abc"
      assert.matches(" 0 unsent", sockets.listed("tcp")[1])
    end)

    it(
      "gathers a task's bytes until it waits",
      helpers.in_task(function()
        local stream, peer = pair()
        stream:write "ab"
        stream:write "c"
        assert.matches(" 3 unsent", sockets.listed("tcp")[1])
        assert.equal("abc", await(peer:read()))
      end)
    )

    it("queues nothing of a call with a bad argument", function()
      local stream, peer = pair()
      assert.matches("string expected", helpers.failure_of(stream.write, stream, "a", {}))
      await(stream:close())
      assert.equal("", await(peer:read_all()))
    end)

    it("keeps the loop alive while bytes are unsent, unless it is unref'd", function()
      local stream = pair()
      waiter(stream:write(FLOOD))
      assert.is_true((ev.step()))
      stream:unref()
      assert.is_false((ev.step()))
    end)

    it("fails for good after a reset, with the number of bytes lost", function()
      local stream, peer = pair()
      sockets.reset(stream, peer)
      local err = helpers.failure_of(stream:write "12345")
      assert.same({ "ECONNRESET", 5 }, { err.code, err.undelivered })
      assert.equal(err, helpers.failure_of(stream:write "more"))
      assert.equal(err, helpers.failure_of(stream:flush()))
      assert.equal(err, helpers.failure_of(stream:shutdown()))
      assert.equal(err, helpers.failure_of(stream:close()))
      assert.equal(0, #sockets.listed "tcp")
    end)

    it("reports a failure once if nobody sees it", function()
      local reports <close> = helpers.collect_reports()
      local stream, peer = pair()
      sockets.reset(stream, peer)
      ev.run(function()
        stream:write "a"
        await(sleep(1))
        stream:write "b"
      end)
      assert.equal(1, #reports)
      assert.equal("ECONNRESET", reports[1].err.code)
    end)

    it("reports a failure that comes after the write has timed out", function()
      local reports <close> = helpers.collect_reports()
      local stream, peer = pair()
      assert.equal("timeout", code_of(ev.timeout(stream:write(FLOOD), 5)))
      peer:abort()
      ev.run()
      assert.equal(1, #reports)
      assert.is_true(reports[1].err.undelivered > 0)
    end)

    it("raises no SIGPIPE, and leaves its disposition alone #unix", function()
      local stream, peer = pair { path = sockets.free_path() }
      local before = sys.dispositions()
      peer:abort()
      assert.equal("EPIPE", code_of(stream:write "x"))
      assert.same(before, sys.dispositions())
    end)
  end)
end)

describe("ending a stream", function()
  sockets.each_mode(function()
    it("with shutdown sends the queue and the end, and goes on reading", function()
      local stream, peer = pair()
      stream:write(FLOOD)
      local shutting = stream:shutdown()
      assert.equal("closed", code_of(stream:write "late"))
      assert.equal("pending", shutting:state())
      assert.equal(#FLOOD, #await(peer:read_all()))
      await(shutting)
      peer:write "reply"
      assert.equal("reply", await(stream:read()))
    end)

    it(
      "with close sends a task's last words, even if there is unread input #unix",
      helpers.in_task(function()
        local stream, peer = pair()
        peer:write "unread"
        await(sleep(10))
        stream:write "last words"
        await(stream:close())
        assert.equal("last words", await(peer:read_exactly(10)))
      end)
    )

    it("with close drains the queue, and can be repeated", function()
      local stream, peer = pair()
      stream:write(FLOOD)
      local closing = stream:close()
      assert.equal(#FLOOD, #await(peer:read_all()))
      assert.equal(0, await(closing))
      assert.equal(0, await(stream:close()))
      assert.equal("closed", code_of(stream:read()))
      assert.equal("closed", code_of(stream:write "x"))
      assert.equal("closed", code_of(stream:flush()))
      assert.equal("closed", code_of(stream.peer, stream))
    end)

    it("with close gives up in time, and counts what the peer will not get #unix", function()
      local stream, peer = pair { path = sockets.free_path() }
      stream:write(FLOOD)
      local start = ev.now()
      local err = helpers.failure_of(stream:close(30))
      assert.is_true(ev.now() - start >= 30)
      assert.equal("timeout", err.code)
      assert.equal(#FLOOD, err.undelivered + #await(peer:read_all()))
    end)

    it("with close rejects a reader and a writer, and still drains", function()
      local stream, peer = pair()
      local reader, writer = waiter(stream:read()), waiter(stream:write(FLOOD))
      stream:close()
      assert.same({ "closed", "closed" }, await(ev.await_all { reader, writer }))
      assert.equal(#FLOOD, #await(peer:read_all()))
    end)

    it("with abort counts what it drops #unix", function()
      local stream, peer = pair { path = sockets.free_path() }
      stream:write(FLOOD)
      local flusher = waiter(stream:flush())
      local dropped = stream:abort()
      assert.equal("closed", await(flusher))
      assert.equal(#FLOOD, dropped + #await(peer:read_all()))
      assert.equal(0, stream:abort())
    end)

    it(
      "leaves nothing to a stream that gets its descriptor's number at once",
      helpers.in_task(function()
        local listener <close> = net.listen()
        local old = sockets.dial(listener)
        local old_peer = sockets.own(await(listener:accept()))
        local number = sockets.listed("tcp")[1]:match "descriptor %d+ "
        local reader, writer = waiter(old:read()), waiter(old:write(FLOOD))
        old_peer:write "stale"
        old_peer:flush()
        old:abort()
        local new = sockets.dial(listener)
        assert.matches(number, sockets.listed("tcp")[2])
        assert.same({ "closed", "closed" }, await(ev.await_all { reader, writer }))
        await(old:close())
        local new_peer = sockets.own(await(listener:accept()))
        assert.equal("timeout", code_of(ev.timeout(new_peer:read(), 10)))
        new_peer:write "fresh"
        assert.equal("fresh", await(new:read()))
      end)
    )

    it("with <close> waits for the queue, even in a cancelled task", function()
      local stream, peer = pair()
      local task = ev.spawn(function()
        local _ <close> = stream
        stream:write(FLOOD)
        await(sleep(60000))
      end)
      task:cancel()
      await(sleep(10))
      assert.equal("pending", task:state())
      assert.equal(#FLOOD, #await(peer:read_all()))
      assert.equal("cancelled", code_of(task))
    end)

    it("with <close> raises a failure that nobody has seen", function()
      local stream, peer = pair()
      sockets.reset(stream, peer)
      local task = ev.spawn(function()
        local _ <close> = stream
        stream:write "lost"
      end)
      assert.equal("ECONNRESET", code_of(task))
    end)

    it("with <close> reports that failure if another error is on its way", function()
      local reports <close> = helpers.collect_reports()
      local stream, peer = pair()
      sockets.reset(stream, peer)
      local task = ev.spawn(function()
        local _ <close> = stream
        stream:write "lost"
        error("first", 0)
      end)
      assert.equal("first", helpers.failure_of(task))
      ev.run()
      assert.equal(1, #reports)
    end)
  end)
end)
