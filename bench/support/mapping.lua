-- Makes the workloads that map a list with a limit, each call yielding once. The cost of an item
-- should not depend on the length of the list.

local meter = require "support.meter"

local ITEMS_IN_ALL, LIMIT = 1000000, 100

return function(length)
  local workload = { unit = "ns an item" }

  local function measure(run, yield, map)
    local items, running, most = {}, 0, 0
    for number = 1, length do
      items[number] = number
    end

    local function double(number)
      running = running + 1
      most = running > most and running or most
      yield()
      running = running - 1
      return 2 * number
    end

    local cost = meter.elapsed_ns(ITEMS_IN_ALL, function()
      run(function()
        for _ = 1, ITEMS_IN_ALL // length do
          assert(map(items, double)[length] == 2 * length, "wrong result")
        end
      end)
    end)
    assert(most == LIMIT, "the limit was not kept")
    return cost
  end

  function workload.evloop()
    local ev = require "evloop"
    return measure(ev.run, coroutine.yield, function(items, fn)
      return ev.await(ev.map(items, fn, { limit = LIMIT }))
    end)
  end

  -- A task for each item, as in evloop, in a window that moves on as its oldest task ends.
  local function windowed(spawn, await)
    return function(items, fn)
      local results = {}
      for index = 1, #items + LIMIT do
        if index > LIMIT then
          results[index - LIMIT] = await(results[index - LIMIT])
        end
        results[index] = items[index] and spawn(fn, items[index])
      end
      return results
    end
  end

  function workload.cqueues()
    local cqueues, promise = require "cqueues", require "cqueues.promise"
    local function run(main)
      assert(cqueues.new():wrap(main):loop())
    end
    return measure(run, cqueues.poll, windowed(promise.new, promise.get))
  end

  return workload
end
