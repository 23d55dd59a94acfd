-- What a process that runs for months relies on.
local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await = ev.await

describe("an endless tail call of an async function", function()
  -- Returns its first task, and a table with the number of rounds so far and the newest task.
  local function start(pause)
    local progress, again = { rounds = 0 }, nil
    again = ev.async(function()
      progress.rounds = progress.rounds + 1
      if progress.rounds % 500 == 0 then
        collectgarbage() -- or weak tables grow with the garbage, and keep their size
      end
      await(progress.gate or ev.sleep(pause))
      progress.newest = again()
      return progress.newest
    end)
    return again(), progress
  end

  local function heap_after(progress, rounds)
    while progress.rounds < rounds do
      await(ev.sleep(0))
    end
    return ev.exclusive(function() -- or the loop thread makes garbage before it is counted
      collectgarbage()
      collectgarbage()
      return collectgarbage "count"
    end)
  end

  helpers.each_mode(function()
    helpers.each_caller(function(it)
      it("runs in flat memory, until it is cancelled", function()
        local task, progress = start(0)
        local before = heap_after(progress, 500)
        local growth = heap_after(progress, progress.rounds + 5000) - before
        task:cancel()
        assert.equal("cancelled", helpers.failure_of(task).code)
        assert.equal("cancelled", helpers.failure_of(progress.newest).code)
        assert.is_true(growth < 100, growth .. " KB")
      end)

      it("is not cancelled by a time limit that began after it", function()
        local task, progress = start(0)
        heap_after(progress, 5)
        helpers.failure_of(ev.with_timeout, 5, await, task)
        assert.is_true(task:cancel())
      end)

      it("gives its outcome to a task from the middle too", function()
        local task, progress = start(0)
        heap_after(progress, 5)
        local middle = progress.newest
        heap_after(progress, progress.rounds + 5)
        progress.gate = ev.promise()
        progress.gate:reject "the end"
        assert.same(
          { "the end", "the end" },
          { helpers.failure_of(task), helpers.failure_of(middle) }
        )
      end)
    end)

    it("keeps nothing alive once it is unref'd", function()
      local task, progress = start(1)
      task:unref()
      heap_after(progress, 5)
      ev.run()
      assert.is_true(task:cancel())
    end)
  end)
end)

describe("order, while the loop's counters pass 2^32, #unix", function()
  helpers.each_mode(function()
    helpers.each_caller(function(it)
      local function advance()
        ev.exclusive(require "counters", 3 << 30)
      end

      it("holds among promises that have settled", function()
        for _ = 1, 4 do
          local early, late = ev.promise(), ev.promise()
          early:resolve "early"
          advance()
          late:resolve "late"
          assert.equal("early", await(ev.race { late, early }))
        end
      end)
    end)

    it("holds among timers with one deadline", function()
      local order = {}
      debug.virtual_time(ev.run, function()
        for number = 1, 5 do
          ev.sleep(10):next(function()
            order[#order + 1] = number
          end)
          require "counters"(3 << 30)
        end
      end)
      assert.same({ 1, 2, 3, 4, 5 }, order)
    end)
  end)
end)
