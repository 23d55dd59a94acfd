-- How far from the time asked for a sleep of 1 to 5 ms ends, on an otherwise idle loop.

local meter = require "support.meter"

local SLEEPS, LONGEST_MS = 200, 5

local workload = { unit = "µs of error" }

local function measure(run, sleep)
  local now, errors = meter.now, {}
  run(function()
    for index = 1, SLEEPS do
      local ms, started = index % LONGEST_MS + 1, now()
      sleep(ms)
      errors[index] = math.abs(now() - started - ms) * 1000
    end
  end)
  assert(#errors == SLEEPS, "some sleeps never ended")
  return meter.median(errors)
end

function workload.evloop()
  local ev = require "evloop"
  return measure(ev.run, function(ms)
    ev.await(ev.sleep(ms))
  end)
end

function workload.luv()
  local uv, tasks = require "luv", require "support.luv_tasks"
  return measure(tasks.run, function(ms)
    uv.update_time()
    tasks.sleep(ms)
  end)
end

function workload.cqueues()
  local cqueues = require "cqueues"
  local function run(main)
    assert(cqueues.new():wrap(main):loop())
  end
  return measure(run, function(ms)
    cqueues.sleep(ms / 1000)
  end)
end

return workload
