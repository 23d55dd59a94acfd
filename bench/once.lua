-- Runs one workload on one contender and prints the figure: lua bench/once.lua spawn evloop

local folder = arg[0]:match "^(.*)/" or "."
package.path = folder .. "/?.lua;" .. package.path

local meter = require "support.meter"

if #arg ~= 2 then
  io.stderr:write("usage: ", arg[0], " WORKLOAD CONTENDER\n")
  os.exit(2)
end

local workload = require("workloads." .. arg[1])
local contender = require("support.contenders").named(arg[2])

if not workload.in_child then
  meter.now = contender.start()
end
print(workload[contender.version](contender))

if contender.threaded and not workload.in_child then
  require("evloop").event_loop_stop()
end
-- A workload may leave tasks asleep on purpose, so the state is not closed.
os.exit(true)
