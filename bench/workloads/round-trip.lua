-- One tiny job at a time goes to a pool of threads, and its result comes back.

local meter = require "support.meter"
local working = require "support.working"

local JOBS = 20000

local workload = { unit = "ns a job" }

local function measure(count_up)
  return meter.elapsed_ns(JOBS, function()
    assert(count_up() == JOBS, "wrong count")
  end)
end

function workload.evloop()
  local await, increment = require("evloop").await, working.increment
  local pool <close> = working.pool()
  return measure(function()
    local count = 0
    for _ = 1, JOBS do
      count = await(pool:work(increment, count))
    end
    return count
  end)
end

function workload.luv()
  local count, queue
  queue = working.luv_queue(function(result)
    count = result
    if count < JOBS then
      queue:queue(count)
    end
  end)
  return measure(function()
    queue:queue(0)
    require("luv").run()
    return count
  end)
end

return workload
