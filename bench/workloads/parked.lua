-- The memory that a sleeping task holds.

local meter = require "support.meter"

local TASKS, SLEEP_MS = 100000, 60000

local workload = { unit = "bytes a task" }

local asleep = 0

local function measure(park_all)
  local bytes = meter.resident_bytes(TASKS, park_all)
  assert(asleep == TASKS, "not every task is asleep")
  return bytes
end

function workload.evloop()
  local ev = require "evloop"
  local function sleeper()
    asleep = asleep + 1
    ev.await(ev.sleep(SLEEP_MS))
    asleep = asleep - 1
  end
  return measure(function()
    for _ = 1, TASKS do
      ev.spawn(sleeper)
    end
    assert(ev.step())
  end)
end

function workload.luv()
  local uv, tasks = require "luv", require "support.luv_tasks"
  local function sleeper()
    asleep = asleep + 1
    tasks.sleep(SLEEP_MS)
    asleep = asleep - 1
  end
  return measure(function()
    for _ = 1, TASKS do
      tasks.detach(sleeper)
    end
    assert(uv.run "nowait")
  end)
end

function workload.cqueues()
  local cqueues = require "cqueues"
  local queue = cqueues.new()
  local function sleeper()
    asleep = asleep + 1
    cqueues.poll(SLEEP_MS / 1000)
    asleep = asleep - 1
  end
  return measure(function()
    for _ = 1, TASKS do
      queue:wrap(sleeper)
    end
    assert(queue:step(0))
  end)
end

return workload
