local busy = require "spec.support.busy"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local await, sleep, failure_of = ev.await, ev.sleep, helpers.failure_of

local function free_permits(lock)
  local permits = {}
  while true do
    local acquire = lock:acquire()
    if acquire:state() == "pending" then
      acquire:cancel()
      break
    end
    table.insert(permits, await(acquire))
  end
  for _, permit in ipairs(permits) do
    permit:release()
  end
  return #permits
end

describe("a lock", function()
  helpers.each_mode(function(mode)
    for count, make in ipairs { sync.mutex, sync.semaphore, sync.semaphore } do
      it(("lets in %d at a time, first come, first served"):format(count), function()
        local lock, order, inside, most = make(count), {}, 0, 0
        local gate = ev.promise()
        local all = ev.map({ 1, 2, 3, 4, 5, 6 }, function(number)
          local _ <close> = await(lock:acquire())
          table.insert(order, number)
          inside = inside + 1
          most = math.max(most, inside)
          await(gate)
          inside = inside - 1
        end)
        gate:resolve()
        await(all)
        assert.same({ 1, 2, 3, 4, 5, 6 }, order)
        assert.equal(count, most)
        assert.equal(count, free_permits(lock))
      end)
    end

    it("is not lost to a time-out, a race or a cancellation", function()
      local lock = sync.mutex()
      local held = await(lock:acquire())
      assert.equal("timeout", failure_of(ev.timeout(lock:acquire(), 1)).code)
      await(ev.race { lock:acquire(), sleep(1) })
      ev.spawn(await, lock:acquire()):cancel()
      held:release()
      assert.equal(1, free_permits(lock))
    end)

    it("is not lost to a task that is cancelled just as it gets it", function()
      local lock = sync.mutex()
      local held = await(lock:acquire())
      local task = ev.spawn(function()
        local _ <close> = await(lock:acquire())
        await(ev.promise())
      end)
      ev.exclusive(function()
        held:release()
        task:cancel()
      end)
      assert.equal("cancelled", failure_of(task).code)
      assert.equal(1, free_permits(lock))
    end)

    it("is given back by an await_all that times out", function()
      local free, taken = sync.mutex(), sync.mutex()
      local _ <close> = await(taken:acquire())
      local both = ev.await_all { free:acquire(), taken:acquire() }
      assert.equal("timeout", failure_of(ev.timeout(both, 1)).code)
      assert.equal(1, free_permits(free))
    end)

    it("gains no permit when a released one is part of a failed await_all", function()
      local lock, failed = sync.mutex(), ev.promise()
      local held, acquire = await(lock:acquire()), lock:acquire()
      local all = ev.await_all { acquire, failed }
      await(ev.race { all, sleep(1) })
      held:release()
      await(ev.race { acquire }):release()
      failed:reject "no"
      assert.equal("no", failure_of(all))
      ev.step()
      assert.equal(1, free_permits(lock))
    end)

    it("refuses bad input and a second release, but may be closed after one", function()
      for _, count in ipairs { 0, -1, 1.5 } do
        assert.matches("count must be .* at least 1", failure_of(sync.semaphore, count))
      end
      assert.matches("number expected", failure_of(sync.semaphore))
      local lock = sync.mutex()
      do
        local permit <close> = await(lock:acquire())
        permit:release()
        assert.matches("released already", failure_of(permit.release, permit))
      end
      assert.equal(1, free_permits(lock))
    end)

    it("is released quietly when the state closes", function()
      local status, _, stderr = helpers.run_lua(
        [[
        local ev, sync = require "evloop", require "evloop.sync"
        local lock = sync.mutex()
        ev.map({ 1, 2, 3 }, function()
          local channel <close> = sync.channel()
          local _ <close> = ev.await(lock:acquire())
          ev.await(channel:receive())
        end, { limit = 2 })
      ]],
        { mode = mode }
      )
      assert.equal(0, status)
      assert.matches("^evloop: 2 task%(s%) cut short[^\n]*\n$", stderr)
    end)
  end)

  helpers.in_mode("background", function()
    it("keeps tasks out of main code's section, across safe points", function()
      local lock, channel, inside, sent = sync.mutex(), sync.channel(2), false, 0
      local ticker <close> = busy.ticker()
      local received = ev.spawn(function()
        local count = 0
        while await(channel:receive()) do
          local _ <close> = await(lock:acquire())
          assert.is_false(inside)
          count = count + 1
        end
        return count
      end)
      for _ = 1, 20 do
        local _ <close> = await(lock:acquire())
        inside = true
        channel:send(true)
        sent = sent + 1
        ticker:spin()
        inside = false
      end
      channel:close()
      assert.equal(sent, await(received))
    end)
  end)
end)
