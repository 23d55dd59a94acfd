-- Many tasks, each sleeping again and again for 1 to 50 ms.

local meter = require "support.meter"

local TASKS, SLEEPS, LONGEST_MS = 10000, 20, 50

local workload = { unit = "CPU ns a sleep", must = 2, goal = 4 }

local woken = 0

-- Drawn before the clock starts, from a fixed seed, so that every version gets the same delays.
local function draw_delays(units_per_ms)
  math.randomseed(1)
  local delays, longest_total = {}, 0
  for task = 1, TASKS do
    local total = 0
    for index = (task - 1) * SLEEPS + 1, task * SLEEPS do
      local ms = math.random(LONGEST_MS)
      delays[index], total = ms * units_per_ms, total + ms
    end
    longest_total = math.max(longest_total, total)
  end
  return delays, longest_total
end

local function measure(longest_total, run)
  local started = meter.now()
  local cost = meter.cpu_ns(TASKS * SLEEPS, run)
  assert(woken == TASKS * SLEEPS, "some sleeps never ended")
  -- A clock of whole milliseconds can end each sleep up to one of them early.
  assert(meter.now() - started >= longest_total - SLEEPS, "the sleeps were too short")
  return cost
end

function workload.evloop()
  local ev = require "evloop"
  local await, sleep = ev.await, ev.sleep
  local delays, longest_total = draw_delays(1)

  local function sleeper(offset)
    for index = offset + 1, offset + SLEEPS do
      await(sleep(delays[index]))
      woken = woken + 1
    end
  end

  return measure(longest_total, function()
    ev.run(function()
      for task = 0, TASKS - 1 do
        ev.spawn(sleeper, task * SLEEPS)
      end
    end)
  end)
end

function workload.luv()
  local uv, tasks = require "luv", require "support.luv_tasks"
  local sleep = tasks.sleep
  local delays, longest_total = draw_delays(1)

  local function sleeper(offset)
    for index = offset + 1, offset + SLEEPS do
      sleep(delays[index])
      woken = woken + 1
    end
  end

  return measure(longest_total, function()
    uv.update_time()
    tasks.run(function()
      for task = 0, TASKS - 1 do
        tasks.detach(sleeper, task * SLEEPS)
      end
    end)
  end)
end

function workload.cqueues()
  local cqueues = require "cqueues"
  local poll = cqueues.poll
  local delays, longest_total = draw_delays(0.001)

  local function sleeper(offset)
    for index = offset + 1, offset + SLEEPS do
      poll(delays[index])
      woken = woken + 1
    end
  end

  return measure(longest_total, function()
    local queue = cqueues.new()
    for task = 0, TASKS - 1 do
      queue:wrap(sleeper, task * SLEEPS)
    end
    assert(queue:loop())
  end)
end

return workload
