-- What the workloads on thread pools share: a tiny job, and pools whose threads have started.

local working = { THREADS = 2 }

function working.increment(number)
  return number + 1
end

function working.pool(size)
  local pool = require("evloop.worker").pool(size or working.THREADS)
  require("evloop").await(pool:work(working.increment, 0))
  return pool
end

---A luv work queue that calls `on_result` with each result.
function working.luv_queue(on_result)
  local uv = require "luv"
  uv.os_setenv("UV_THREADPOOL_SIZE", tostring(working.THREADS))
  uv.new_work(working.increment, function() end):queue(0)
  uv.run()
  return uv.new_work(working.increment, on_result)
end

return working
