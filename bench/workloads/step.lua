-- An idle step, with a timer and a listening socket pending. It should take under 1,000 ns.

local stepping = require "support.stepping"

local workload = { unit = "ns a step", evloop = stepping.evloop }

function workload.luv()
  local uv = require "luv"
  local timer, listener = uv.new_timer(), uv.new_tcp()
  timer:start(stepping.TIMER_MS, 0, error)
  assert(listener:bind("127.0.0.1", 0))
  assert(listener:listen(1, error))
  return stepping.measure(uv.run, "nowait")
end

return workload
