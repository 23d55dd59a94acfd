-- Makes the workloads in which main code is occupied while a task sleeps many times in a row. The
-- figure is the time until both have ended: their sum if they take turns, the longer of them if
-- they overlap.

local meter = require "support.meter"

local BUSY_MS, SLEEPS, SLEEP_MS = 500, 50, 10

---`occupy(ms)` is the main code, which takes that long without awaiting.
return function(occupy)
  local workload = { unit = "ms in all", needs_thread = true }

  local function measure(start, sleep, finish)
    local started, woken = meter.now(), 0
    start(function()
      for _ = 1, SLEEPS do
        sleep(SLEEP_MS)
        woken = woken + 1
      end
    end)
    occupy(BUSY_MS)
    finish()
    assert(woken == SLEEPS, "some sleeps never ended")
    return meter.now() - started
  end

  function workload.evloop()
    local ev = require "evloop"
    local function sleep(ms)
      ev.await(ev.sleep(ms))
    end
    return measure(ev.spawn, sleep, ev.run)
  end

  function workload.luv()
    local uv, tasks = require "luv", require "support.luv_tasks"
    return measure(tasks.detach, tasks.sleep, uv.run)
  end

  function workload.cqueues()
    local cqueues = require "cqueues"
    local queue = cqueues.new()
    local function start(task)
      assert(queue:wrap(task):step(0))
    end
    local function sleep(ms)
      cqueues.sleep(ms / 1000)
    end
    return measure(start, sleep, function()
      assert(queue:loop())
    end)
  end

  return workload
end
