-- One short task after another, each awaited under a time-out that never fires. The task yields
-- once, so that the time-out really has to be set.

local meter = require "support.meter"

local TASKS, LIMIT_MS = 200000, 30000

local workload = { unit = "ns a task" }

local sum = 0

local function short_task(yield)
  return function(number)
    yield()
    return number
  end
end

local function measure(run, main)
  local cost = meter.elapsed_ns(TASKS, function()
    run(main)
  end)
  assert(sum == TASKS * (TASKS + 1) // 2, "wrong sum")
  return cost
end

function workload.evloop()
  local ev = require "evloop"
  local await, timeout, spawn = ev.await, ev.timeout, ev.spawn
  local task = short_task(coroutine.yield)
  return measure(ev.run, function()
    for number = 1, TASKS do
      sum = sum + await(timeout(spawn(task, number), LIMIT_MS))
    end
  end)
end

function workload.luv()
  local tasks = require "support.luv_tasks"
  local await_within, spawn = tasks.await_within, tasks.spawn
  local task = short_task(tasks.yield)
  return measure(tasks.run, function()
    for number = 1, TASKS do
      sum = sum + await_within(spawn(task, number), LIMIT_MS)
    end
  end)
end

function workload.cqueues()
  local cqueues, promise = require "cqueues", require "cqueues.promise"
  local get, spawn = promise.get, promise.new
  local task, limit = short_task(cqueues.poll), LIMIT_MS / 1000
  local function run(main)
    assert(cqueues.new():wrap(main):loop())
  end
  return measure(run, function()
    for number = 1, TASKS do
      sum = sum + get(spawn(task, number), limit)
    end
  end)
end

return workload
