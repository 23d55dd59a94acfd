-- One short call after another, each under a limit that never fires. The call yields once, so that
-- the limit really has to be set. The peers can only limit a task, as they do in *timeout*.

local meter = require "support.meter"
local timeout = require "workloads.timeout"

local CALLS, LIMIT_MS = 200000, 30000

local workload = { unit = "ns a call" }

workload.luv, workload.cqueues = timeout.luv, timeout.cqueues

function workload.evloop()
  local ev = require "evloop"
  local with_timeout, yield, sum = ev.with_timeout, coroutine.yield, 0
  local function call(number)
    yield()
    return number
  end
  local cost = meter.elapsed_ns(CALLS, function()
    ev.run(function()
      for number = 1, CALLS do
        sum = sum + with_timeout(LIMIT_MS, call, number)
      end
    end)
  end)
  assert(sum == CALLS * (CALLS + 1) // 2, "wrong sum")
  return cost
end

return workload
