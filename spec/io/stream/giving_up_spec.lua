-- When a close gives up, and what the peer then sees.
local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sockets = require "spec.support.sockets"

local await, sleep, code_of, FLOOD = ev.await, ev.sleep, sockets.code_of, sockets.FLOOD

-- Wine loses a reset that comes behind unread bytes.
describe("a connection that is cut short #unix", function()
  sockets.each_mode(function()
    it("is reset by abort, whether or not bytes are queued", function()
      for _, bytes in ipairs { "half", FLOOD } do
        local stream, peer = sockets.pair()
        stream:write(bytes)
        stream:abort()
        assert.equal("ECONNRESET", code_of(peer:read_all()))
      end
    end)

    it("is reset by a close that gives up", function()
      local stream, peer = sockets.pair()
      stream:write(FLOOD)
      assert.equal("timeout", code_of(stream:close(10)))
      assert.equal("ECONNRESET", code_of(peer:read_all()))
    end)
  end)
end)

describe("a close without a time", function()
  sockets.in_mode("cooperative", function()
    it("gives up after 60 s in which the peer took nothing #unix", function()
      local stream = sockets.pair { path = sockets.free_path() }
      stream:write(FLOOD)
      debug.virtual_time(function()
        local closing = stream:unref():close()
        await(sleep(59e3))
        assert.equal("pending", closing:state())
        await(sleep(2e3))
        assert.equal("rejected", closing:state())
        assert.equal("timeout", code_of(closing))
      end)
    end)

    it("goes on for as long as the peer takes some #unix", function()
      local stream, peer = sockets.pair { path = sockets.free_path() }
      stream:write(FLOOD)
      local closing
      debug.virtual_time(function()
        closing = stream:unref():close()
        for _ = 1, 5 do
          await(sleep(50e3))
          await(peer:read_exactly(1 << 20))
        end
      end)
      assert.equal(#FLOOD - (5 << 20), #await(peer:read_all()))
      assert.equal(0, await(closing))
    end)

    it("gives up after 5 s in a task that is cancelled, before it or during it #unix", function()
      local reports <close> = helpers.collect_reports()
      local start, tasks, peers = ev.now(), {}, {}
      for index, pause in ipairs { 60e3, false } do
        local stream
        stream, peers[index] = sockets.pair()
        tasks[index] = ev.spawn(function()
          local _ <close> = stream
          stream:write(FLOOD)
          return pause and await(sleep(pause))
        end)
        tasks[index]:cancel()
      end
      local outcomes = await(ev.await_all_settled(tasks))
      assert.is_true(ev.now() - start >= 5e3 and ev.now() - start < 50e3)
      assert.same({ "timeout", "timeout" }, { reports[1].err.code, outcomes[2].value.code })
      for _, peer in ipairs(peers) do
        assert.equal("ECONNRESET", code_of(peer:read_all()))
      end
    end)
  end)
end)
