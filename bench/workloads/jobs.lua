-- Many tiny jobs are queued for a pool of threads at once, and their results collected.

local meter = require "support.meter"
local working = require "support.working"

local JOBS = 100000

local workload = { unit = "ns a job" }

local function measure(sum_results)
  return meter.elapsed_ns(JOBS, function()
    assert(sum_results() == JOBS * (JOBS + 3) // 2, "wrong sum")
  end)
end

function workload.evloop()
  local await, increment = require("evloop").await, working.increment
  local pool <close> = working.pool()
  return measure(function()
    local jobs, sum = {}, 0
    for number = 1, JOBS do
      jobs[number] = pool:work(increment, number)
    end
    for number = 1, JOBS do
      sum = sum + await(jobs[number])
    end
    return sum
  end)
end

function workload.luv()
  local sum = 0
  local queue = working.luv_queue(function(result)
    sum = sum + result
  end)
  return measure(function()
    for number = 1, JOBS do
      queue:queue(number)
    end
    require("luv").run()
    return sum
  end)
end

return workload
