local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, now, sleep, spawn = ev.await, ev.now, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

local function compute_for(ms)
  local deadline = now() + ms
  repeat
  until now() >= deadline
end

describe("now", function()
  it("never goes back, and counts fractions of a millisecond", function()
    local previous, smallest_step = now(), math.huge
    for _ = 1, 10000 do
      local current = now()
      assert(current >= previous, "the clock went back")
      if current > previous then
        smallest_step = math.min(smallest_step, current - previous)
      end
      previous = current
    end
    assert.is_true(smallest_step < 1)
  end)

  it("counts milliseconds", function()
    local started, cpu = now(), os.clock()
    repeat
    until os.clock() - cpu >= 0.02
    assert.is_true(now() - started >= 10)
    assert.is_true(now() - started < 10000)
  end)
end)

describe("sleep", function()
  helpers.each_mode(function()
    it("is fulfilled with no values", function()
      assert.equal(0, select("#", await(sleep(1))))
    end)

    it("is never early", function()
      local function overshoot(ms)
        local started = now()
        await(sleep(ms))
        return now() - started - ms
      end
      local tasks = {}
      for i = 1, 100 do
        tasks[i] = spawn(overshoot, i * 0.13)
      end
      for _, ms in ipairs { 0.01, 0.4, 1, 1.5, 2.999 } do
        tasks[#tasks + 1] = overshoot(ms)
      end
      assert.is_true(math.min(table.unpack(await(ev.await_all(tasks)))) >= 0)
    end)

    it(
      "counts from the call, not from the start of the turn",
      in_task(function()
        await(sleep(0))
        compute_for(5)
        local started = now()
        await(sleep(5))
        assert.is_true(now() - started >= 5)
      end)
    )

    it(
      "counts from the call, not from the await",
      in_task(function()
        local earlier = sleep(10)
        compute_for(11)
        assert.equal("earlier", (await(ev.first { earlier = earlier, later = sleep(5) })))
      end)
    )

    it("is fulfilled on time though nobody awaits it", function()
      local ignored = sleep(1)
      await(sleep(3))
      assert.equal("fulfilled", ignored:state())
    end)

    it(
      "wakes sleepers in the order of their deadlines",
      in_task(function()
        local woken, tasks = {}, {}
        for i = 1, 200 do
          local ms = 1 + (i * 37) % 11
          local earliest = now() + ms
          local timer = sleep(ms)
          local latest = now() + ms
          tasks[i] = spawn(function()
            await(timer)
            woken[#woken + 1] = { earliest = earliest, latest = latest }
          end)
        end
        for i = 3, 200, 4 do
          tasks[i]:cancel()
        end
        await(ev.await_all_settled(tasks))
        assert.equal(150, #woken)
        for i = 2, #woken do
          assert.is_true(woken[i - 1].earliest <= woken[i].latest)
        end
      end)
    )

    it(
      "wakes equal delays in the order of the calls",
      in_task(function()
        for _, ms in ipairs { 0, 2 } do
          local order, expected, tasks = {}, {}, {}
          for i = 1, 50 do
            expected[i] = i
            tasks[i] = spawn(function()
              await(sleep(ms))
              order[#order + 1] = i
            end)
          end
          await(ev.await_all(tasks))
          assert.same(expected, order)
        end
      end)
    )

    it(
      "lets what is ready run first when the delay is 0",
      in_task(function()
        local gate = ev.promise()
        local other = spawn(await, gate)
        gate:resolve()
        await(sleep(0))
        assert.equal("fulfilled", other:state())
      end)
    )

    it("is not held up by a longer one that began first", function()
      local long = spawn(await, sleep(60000))
      await(sleep(1))
      await(sleep(1))
      assert.is_true(long:cancel())
    end)

    it("wakes all of its waiters", function()
      local timer = sleep(2)
      local a, b = spawn(await, timer), spawn(await, timer)
      await(ev.await_all { a, b })
      assert.same({ "fulfilled", "fulfilled" }, { a:state(), b:state() })
    end)

    it("can be awaited again after its last waiter left", function()
      local started, timer = now(), sleep(10)
      await(ev.race { timer, sleep(0) })
      await(timer)
      assert.is_true(now() - started >= 10)
    end)

    it("can be cut short by resolve, reject or cancel", function()
      local resolved, rejected, cancelled = sleep(60000), sleep(60000), sleep(60000)
      local outcomes = ev.await_all_settled { resolved, rejected, cancelled }
      assert.is_true(resolved:resolve "early")
      assert.is_true(rejected:reject "no")
      assert.is_true(cancelled:cancel())
      await(outcomes)
      assert.equal("early", await(resolved))
      assert.equal("no", failure_of(rejected))
      assert.equal("cancelled", failure_of(cancelled).code)
    end)

    it(
      "keeps an early outcome when its time comes",
      in_task(function()
        local timer = sleep(1)
        timer:resolve "early"
        await(sleep(3))
        assert.equal("early", await(timer))
      end)
    )

    it("is collected when it is dropped", function()
      local weak = setmetatable({}, { __mode = "v" })
      await(spawn(function()
        local loser = sleep(60000)
        weak.unawaited, weak.loser = sleep(60000), loser
        await(ev.race { loser, sleep(0) })
      end))
      collectgarbage()
      collectgarbage()
      assert.is_nil(next(weak))
    end)
  end)
end)
