-- Many tasks, each sleeping again and again for 1 to 50 ms.

local meter = require "support.meter"

local TASKS, SLEEPS, LONGEST_MS = 10000, 20, 50

local workload = { unit = "CPU ns a sleep" }

local woken = 0

-- Every version gets the same delays. They are computed as it goes: a table of them all would cost
-- a cache miss a sleep, which is no part of the work.
local function next_seed(seed)
  return (seed * 1103515245 + 12345) & 0x7fffffff
end

local function longest_total()
  local longest = 0
  for task = 1, TASKS do
    local seed, total = task, 0
    for _ = 1, SLEEPS do
      seed = next_seed(seed)
      total = total + (seed >> 8) % LONGEST_MS + 1
    end
    longest = math.max(longest, total)
  end
  return longest
end

local function measure(run)
  local started = meter.now()
  local cost = meter.cpu_ns(TASKS * SLEEPS, run)
  local elapsed = meter.now() - started
  assert(woken == TASKS * SLEEPS, "some sleeps never ended")
  -- A clock of whole milliseconds can end each sleep up to one of them early.
  assert(elapsed >= longest_total() - SLEEPS, "the sleeps were too short")
  return cost
end

function workload.evloop()
  local ev = require "evloop"
  local await, sleep = ev.await, ev.sleep

  local function sleeper(seed)
    for _ = 1, SLEEPS do
      seed = next_seed(seed)
      await(sleep((seed >> 8) % LONGEST_MS + 1))
      woken = woken + 1
    end
  end

  return measure(function()
    ev.run(function()
      for task = 1, TASKS do
        ev.spawn(sleeper, task)
      end
    end)
  end)
end

function workload.luv()
  local uv, tasks = require "luv", require "support.luv_tasks"
  local sleep = tasks.sleep

  local function sleeper(seed)
    for _ = 1, SLEEPS do
      seed = next_seed(seed)
      sleep((seed >> 8) % LONGEST_MS + 1)
      woken = woken + 1
    end
  end

  return measure(function()
    uv.update_time()
    tasks.run(function()
      for task = 1, TASKS do
        tasks.detach(sleeper, task)
      end
    end)
  end)
end

function workload.cqueues()
  local cqueues = require "cqueues"
  local poll = cqueues.poll

  local function sleeper(seed)
    for _ = 1, SLEEPS do
      seed = next_seed(seed)
      poll(((seed >> 8) % LONGEST_MS + 1) / 1000)
      woken = woken + 1
    end
  end

  return measure(function()
    local queue = cqueues.new()
    for task = 1, TASKS do
      queue:wrap(sleeper, task)
    end
    assert(queue:loop())
  end)
end

return workload
