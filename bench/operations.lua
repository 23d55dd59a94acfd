-- Times each public operation through each way of calling it, and at ten times the size:
-- lua bench/operations.lua [--record | NAME...]

local folder = arg[0]:match "^(.*)/" or "."
package.path = folder .. "/?.lua;" .. package.path

local ev = require "evloop"
local seconds = require("evloop.socket").gettime -- virtual time does not move it

-- The last of them leaves the loop thread running.
local LISTS = { "core", "sync", "network", "system", "workers", "c_api" }

local function in_task(operation, count)
  ev.await(ev.spawn(operation, count))
end

local function in_main(operation, count)
  operation(count)
end

-- The best of three, in nanoseconds a unit.
local function cost(way, operation, count)
  local best = math.huge
  for _ = 1, 3 do
    collectgarbage()
    local began = seconds()
    way(operation, count)
    best = math.min(best, (seconds() - began) * 1e9 / count)
  end
  return ("%.0f"):format(best)
end

local function both_ways(entry, count)
  local operation = entry[3]
  return entry.main_only and "-" or cost(in_task, operation, count), cost(in_main, operation, count)
end

local function measure(entry)
  local count, task, main = math.tointeger(entry[2]), "-", "-"
  if not entry.needs_thread then
    task, main = both_ways(entry, count)
  end
  local larger = cost(entry.main_only and in_main or in_task, entry[3], count * 10)
  local task_on, main_on = ev.with_event_loop(both_ways, entry, count)
  return ("| %s |"):format(table.concat({ entry[1], task, main, task_on, main_on, larger }, " | "))
end

local chosen = {}
for _, name in ipairs(arg) do
  chosen[name] = true
end

local rows = {}

local function add_row(row)
  rows[#rows + 1] = row
  print(row)
end

add_row(
  "| Operation, ns | Task | Main code | Task, thread on | Main code, thread on "
    .. "| Ten times as many |"
)
add_row "|---|--:|--:|--:|--:|--:|"
for _, name in ipairs(LISTS) do
  local entries = require("operations." .. name)
  for _, entry in ipairs(entries) do
    if #arg == 0 or chosen["--record"] or chosen[entry[1]] then
      add_row(measure(entry))
    end
  end
  if entries.close then
    entries.close()
  end
end
if chosen["--record"] then
  local page = folder .. "/../docs/performance.md"
  require("support.report").replace_table(page, table.concat(rows, "\n"))
end
