-- Runs one workload on one contender and prints the figure: lua bench/once.lua spawn evloop

local folder = arg[0]:match "^(.*)/" or "."
package.path = folder .. "/?.lua;" .. package.path

local meter = require "support.meter"

local function find_contender(name)
  for _, contender in ipairs(require "support.contenders") do
    if contender.name == name then
      return contender
    end
  end
  error("no such contender: " .. name, 0)
end

if #arg ~= 2 then
  io.stderr:write("usage: ", arg[0], " WORKLOAD CONTENDER\n")
  os.exit(2)
end

local workload = require("workloads." .. arg[1])
local contender = find_contender(arg[2])

meter.now = contender.start()
print(workload[contender.version]())

if contender.threaded then
  require("evloop").event_loop_stop()
end
-- A workload may leave tasks asleep on purpose, so the state is not closed.
os.exit(true)
