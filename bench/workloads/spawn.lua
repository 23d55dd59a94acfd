-- Batches of tasks that each yield once and are then awaited.

local meter = require "support.meter"

local BATCHES, BATCH_SIZE = 300, 1000

local workload = { unit = "ns a task" }

local function measure(run, spawn, yield, await)
  local function task(number)
    yield()
    return number
  end

  local sum = 0
  local function main()
    local batch = {}
    for _ = 1, BATCHES do
      for number = 1, BATCH_SIZE do
        batch[number] = spawn(task, number)
      end
      for number = 1, BATCH_SIZE do
        sum = sum + await(batch[number])
      end
    end
  end

  local cost = meter.elapsed_ns(BATCHES * BATCH_SIZE, function()
    run(main)
  end)
  assert(sum == BATCHES * BATCH_SIZE * (BATCH_SIZE + 1) // 2, "wrong sum")
  return cost
end

function workload.evloop()
  local ev = require "evloop"
  return measure(ev.run, ev.spawn, coroutine.yield, ev.await)
end

function workload.luv()
  local tasks = require "support.luv_tasks"
  return measure(tasks.run, tasks.spawn, tasks.yield, tasks.await)
end

function workload.cqueues()
  local cqueues, promise = require "cqueues", require "cqueues.promise"
  local function run(main)
    assert(cqueues.new():wrap(main):loop())
  end
  return measure(run, promise.new, cqueues.poll, promise.get)
end

return workload
