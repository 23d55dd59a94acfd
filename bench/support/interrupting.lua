-- Makes the workloads that measure what a task that is due every millisecond costs busy main code.
-- With the loop thread off, that task never gets to run.

local meter = require "support.meter"

---`prepare()` returns the main code to time, which checks its own result.
return function(prepare)
  local workload = {
    unit = "ms in all",
    needs_thread = true,
    against_thread_off = true,
  }

  function workload.evloop()
    local ev = require "evloop"
    local work, ticks = prepare(), 0
    collectgarbage()
    local ticker = ev.every(1, function()
      ticks = ticks + 1
    end)
    local elapsed = meter.elapsed_ns(1, work) / 1e6
    ticker:cancel()
    assert((ticks > 0) == ev.event_loop_running(), "the task must run only with the thread on")
    return elapsed
  end

  return workload
end
