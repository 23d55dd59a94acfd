-- An idle step while a wake-up callback is set, which spares the poll. It should take under 100 ns.

local stepping = require "support.stepping"

local workload = { unit = "ns a step" }

function workload.evloop()
  if require("evloop").build.threads then
    require("bench.embedding").set_wakeup()
  end
  return stepping.evloop()
end

return workload
