local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local await, sleep, timeout, failure_of = ev.await, ev.sleep, ev.timeout, helpers.failure_of

helpers.each_mode(function()
  describe("an inner time-out", function()
    it("takes nothing for a race that another input wins", function()
      local a, b = sync.mutex(), sync.mutex()
      local key, permit = await(ev.first { timeout(a:acquire(), 1e4), timeout(b:acquire(), 1e4) })
      assert.equal(1, key)
      permit:release()
      assert.equal("fulfilled", b:acquire():state())
    end)

    it("steps out of line when the race is won before it begins", function()
      local channel = sync.channel()
      assert.equal("now", await(ev.race { timeout(channel:receive(), 1e4), "now" }))
      channel:send "message"
      assert.equal("message", await(channel:receive()))
    end)

    it("gives back what it took for an await_all that fails", function()
      local channel, failing = sync.channel(), ev.promise()
      channel:send "message"
      sleep(1):next(function()
        failing:reject "no"
      end)
      assert.equal("no", failure_of(ev.await_all { timeout(channel:receive(), 1e4), failing }))
      assert.equal("message", await(channel:receive()))
    end)

    it("gets a message that came in time, though it is awaited late", function()
      local channel = sync.channel()
      local receiving = timeout(channel:receive(), 1)
      channel:send "message"
      await(sleep(5))
      assert.equal("message", await(receiving))
    end)
  end)

  it("a message that one combinator has delivered is not given back by another", function()
    local channel, failing = sync.channel(), ev.promise()
    local receiving = channel:receive()
    local all = ev.await_all { receiving, failing }
    await(ev.race { all, sleep(1) })
    channel:send "message"
    assert.equal("message", await(ev.race { receiving }))
    failing:reject "no"
    assert.equal("no", failure_of(all))
    channel:close()
    await(sleep(0))
    assert.is_nil(await(channel:receive()))
  end)

  it("a group settles after the clean-up of a group that its child awaits", function()
    local cleaned = false
    local outer = ev.group(function()
      await(ev.group(function()
        pcall(await, ev.promise())
        ev.shield(await, sleep(5))
        cleaned = true
      end))
    end)
    outer:cancel()
    assert.equal("cancelled", failure_of(outer).code)
    assert.is_true(cleaned)
  end)
end)
