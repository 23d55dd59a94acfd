local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local await = ev.await

describe("only waiting takes:", function()
  helpers.each_mode(function()
    helpers.each_caller(function(it)
      it("a receive that nobody awaits takes nothing, until somebody does", function()
        local channel = sync.channel()
        local idle = channel:receive()
        ev.race { channel:receive() }
        ev.timeout(channel:receive(), 60000)
        channel:send(1)
        channel:send(2)
        await(ev.sleep(0))
        assert.equal(2, #channel)
        assert.equal(1, await(channel:receive()))
        assert.equal(2, await(idle))
      end)

      it("an acquire that nobody awaits holds nobody up", function()
        local lock = sync.mutex()
        local held = await(lock:acquire())
        local idle, waiter = lock:acquire(), ev.spawn(await, lock:acquire())
        held:release()
        await(waiter):release()
        await(idle):release()
      end)

      it("asking for the state takes what is there, and nothing that comes later", function()
        local channel = sync.channel()
        local polled = channel:receive()
        assert.equal("pending", polled:state())
        channel:send(1)
        assert.equal(1, #channel)
        assert.equal("fulfilled", polled:state())
        assert.equal(0, #channel)
      end)

      it("what has been seen settled is not given back", function()
        local channel = sync.channel()
        channel:send(1)
        local seen = channel:receive()
        assert.equal("fulfilled", seen:state())
        helpers.failure_of(ev.await_all { seen, ev.timeout(ev.promise(), 0) })
        assert.equal(0, #channel)
        assert.equal(1, await(seen))
      end)

      it("a combinator that is polled in vain keeps nothing", function()
        local channel = sync.channel()
        channel:send(1)
        assert.equal("pending", ev.await_all({ channel:receive(), channel:receive() }):state())
        assert.equal(1, channel:try_receive())
      end)

      it("what with_timeout cuts short goes back in its order", function()
        local channel = sync.channel()
        channel:send(1)
        channel:send(2)
        local all = ev.await_all { channel:receive(), channel:receive(), channel:receive() }
        assert.equal("timeout", helpers.failure_of(ev.with_timeout, 1, await, all).code)
        assert.same({ 1, 2 }, { channel:try_receive(), channel:try_receive() })
      end)
    end)
  end)
end)
