-- Socket streams and listeners that move to another thread.
local ev = require "evloop"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"
local worker = require "evloop.worker"

local await, failure_of, own = ev.await, helpers.failure_of, sockets.own

local function refused(text, ...)
  assert.matches(text, tostring(failure_of(...)), 1, true)
end

--- A stream with "unread\n" in its buffer, and its peer.
local function buffered(where)
  local peer, stream = sockets.pair(where)
  peer:write "first\nunread\n"
  assert.equal("first", await(stream:read_line()))
  return stream, peer
end

local function expect_whole(stream, peer)
  peer:write "more\n"
  assert.same({ "unread", "more" }, { await(stream:read_line()), await(stream:read_line()) })
  stream:write "reply\n"
  assert.equal("reply", await(peer:read_line()))
end

local function same(...)
  return ...
end

describe("a stream that moves", function()
  sockets.each_mode(function()
    helpers.each_caller(function(spec)
      spec("takes its unread bytes along, after its queued output has gone", function()
        local pool <close>, stream, peer = worker.pool(1), buffered()
        local written = stream:write "queued "
        local job = pool:work(function(moved)
          local _ <close> = moved
          moved:write(await(moved:read_all()))
        end, stream)
        assert.equal("closed", sockets.code_of(stream:read()))
        await(stream:close())
        await(written)
        peer:write "later"
        peer:shutdown()
        assert.equal("queued unread\nlater", await(peer:read_all()))
        await(job)
      end)
    end)

    it("comes back as a result, and is one stream however often it is named", function()
      local pool <close>, stream, peer = worker.pool(1), buffered()
      for _ = 1, 3 do
        local back, holder = await(pool:work(same, stream, { stream, [stream] = true }))
        assert.is_true(back ~= stream and back == holder[1] and holder[back])
        stream = own(back)
      end
      expect_whole(stream, peer)
    end)

    it("can be a Unix socket #unix", function()
      local pool <close>, stream, peer = worker.pool(1), buffered { path = sockets.free_path() }
      expect_whole(own(await(pool:work(same, stream))), peer)
    end)

    it("stays whole if anything else in the message is refused", function()
      local pool <close>, stream, peer = worker.pool(1), buffered()
      local closed = sockets.pair()
      closed:abort()
      refused("it is a file handle", pool.work, pool, same, stream, { io.stdout })
      local text = "cannot move argument 2.x, a stream, to another thread: it is closed"
      refused(text, pool.work, pool, same, stream, { x = closed })
      expect_whole(stream, peer)
    end)

    it("does not move as an upvalue, with init or through pool:map", function()
      local pool <close>, stream, peer = worker.pool(1), buffered()
      local function captures()
        return stream
      end
      refused(
        "upvalue 'stream' to another thread: it is a stream, which",
        pool.work,
        pool,
        captures
      )
      refused("moves only as", worker.pool, 1, { init = captures })
      refused("argument 1[2]", pool.map, pool, { 1, stream }, same)
      expect_whole(stream, peer)
    end)

    it("is refused while a read is pending, and if it is a file", function()
      local channel, peer, stream = worker.channel(), sockets.pair()
      local reading = sockets.waiter(stream:read_line())
      refused("a read", channel.send, channel, stream)
      peer:write "line\n"
      assert.equal("line", await(reading))
      local file <close> = await(fs.open "Makefile")
      refused("not a two-way socket", channel.send, channel, file)
    end)

    it("is refused while the system cannot take its output, and loses none", function()
      local channel, peer, stream = worker.channel(), sockets.pair()
      local block, size = ("x"):rep(1 << 20), 0
      repeat
        size = size + #block
      until stream:write(block):state() == "pending"
      refused("unsent", channel.send, channel, stream)
      local reading = sockets.waiter(peer:read_all())
      await(stream:flush())
      channel:send(stream)
      await(channel:try_receive():close())
      assert.equal(size, #await(reading))
    end)

    it("stays whole if a channel is full or closed", function()
      local channel, stream, peer = worker.channel(0), buffered()
      assert.is_false(channel:try_send(stream))
      channel:close()
      assert.equal("closed", sockets.code_of(channel:send(stream)))
      expect_whole(stream, peer)
    end)

    it("goes back into its channel if a combinator does not deliver it", function()
      local channel, stream, peer = worker.channel(), buffered()
      channel:send { stream }
      failure_of(ev.timeout(ev.await_all { channel:receive(), ev.sleep(60000) }, 1))
      expect_whole(own(await(channel:receive())[1]), peer)
    end)

    it("goes back into its channel if loading a module for the message ends the wait", function()
      local channel, stream, peer = worker.channel(), buffered()
      local receiving
      package.loaded.late_module = {}
      channel:send { stream, package.loaded.late_module }
      package.loaded.late_module = nil
      package.preload.late_module = function()
        package.preload.late_module = nil
        receiving:cancel()
        return {}
      end
      receiving = channel:receive()
      assert.equal("cancelled", sockets.code_of(receiving))
      expect_whole(own(channel:try_receive()[1]), peer)
      package.loaded.late_module = nil
    end)

    it("reports bytes that are given back after it has left", function()
      local reports <close>, channel, stream =
        helpers.collect_reports(), worker.channel(), buffered()
      local both = sockets.waiter(ev.await_all { stream:read_line(), ev.sleep(60000) })
      channel:send(stream)
      own(channel:try_receive())
      both:cancel()
      ev.run()
      assert.matches("7 bytes .* before the stream moved", tostring(reports[1].err))
    end)

    it("is closed, with its output delivered, if nobody gets it", function()
      local pool <close>, gate = worker.pool(1), worker.channel()
      pool:work(function()
        await(gate:receive())
      end)
      local _ <close> = gate
      for _, lose in ipairs {
        function(stream)
          pool:work(same, stream):cancel()
        end,
        function(stream)
          worker.channel(0):send(stream):cancel()
        end,
        function(stream)
          worker.channel():try_send(stream)
        end,
      } do
        local stream, peer = buffered()
        stream:write "goodbye"
        lose(stream)
        collectgarbage()
        assert.equal("goodbye", await(peer:read_all()))
      end
    end)

    it("reaches exactly one of several threads on a channel", function()
      local pool <close>, channel = worker.pool(3), worker.channel(2)
      local _ <close> = channel
      for _ = 1, pool.size do
        pool:work(function()
          repeat
            local stream <close> = await(channel:receive())
            local _ = stream and stream:write(await(stream:read_line()))
          until not stream
        end)
      end
      local replies = {}
      for i = 1, 20 do
        local stream, peer = buffered()
        await(channel:send(stream))
        replies[i] = peer:read_all()
      end
      assert.equal(("unread"):rep(20), table.concat(await(ev.await_all(replies))))
    end)
  end)
end)

describe("a listener that moves", function()
  sockets.each_mode(function()
    it("serves there, also the connections that were waiting", function()
      local pool <close>, listener = worker.pool(1), net.listen()
      local client = sockets.dial(listener)
      local job = pool:work(function(moved)
        await(moved:serve(function(stream)
          stream:write "served"
          moved:close()
        end))
      end, listener)
      assert.equal("closed", sockets.code_of(listener:accept()))
      assert.equal("served", await(client:read_all()))
      await(job)
    end)

    it("is refused while it accepts, or holds a connection that was given back", function()
      local channel, listener = worker.channel(), own(net.listen())
      local both = sockets.waiter(ev.await_all { listener:accept(), listener:accept() })
      refused("an accept is pending", channel.send, channel, listener)
      both:cancel()
      sockets.dial(listener)
      local first = listener:accept()
      both = sockets.waiter(ev.await_all { first, ev.sleep(60000) })
      await(ev.sleep(20))
      both:cancel()
      refused("given back", channel.send, channel, listener)
      own(await(listener:accept()))
    end)

    it("keeps its file until its last owner closes it, or nobody gets it #unix", function()
      local pool <close>, path = worker.pool(1), sockets.free_path()
      local listener = net.listen { path = path }
      local back = await(pool:work(same, listener))
      listener:close()
      sockets.dial(back)
      back:close()
      assert.equal("ENOENT", sockets.code_of(fs.stat(path)))
      worker.channel(0):send(net.listen { path = path }):cancel()
      assert.equal("ENOENT", sockets.code_of(fs.stat(path)))
    end)
  end)
end)
