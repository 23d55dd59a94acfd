-- Times each public operation through each way of calling it, and at ten times the size:
-- lua bench/operations.lua [--record | NAME...]
--
-- Without names, it runs itself for each operation, so that none inherits another's heap.

local folder = arg[0]:match "^(.*)/" or "."
package.path = folder .. "/?.lua;" .. package.path

local ev = require "evloop"
local process = require "evloop.process"
local seconds = require("evloop.socket").gettime -- virtual time does not move it

-- The last of them leaves the loop thread running.
local LISTS = { "core", "sync", "network", "http", "system", "workers", "c_api" }

local function in_task(operation, count)
  ev.await(ev.spawn(operation, count))
end

local function in_main(operation, count)
  operation(count)
end

-- The best of five, in nanoseconds a unit.
local function cost(way, operation, count)
  local best = math.huge
  for _ = 1, 5 do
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
  local task_on, main_on = ev.with_event_loop(both_ways, entry, count)
  local larger = cost(entry.main_only and in_main or in_task, entry[3], count * 10)
  return ("| %s |"):format(table.concat({ entry[1], task, main, task_on, main_on, larger }, " | "))
end

local function each_entry(visit)
  for _, name in ipairs(LISTS) do
    local entries = require("operations." .. name)
    local _ <close> = entries.close and setmetatable({}, { __close = entries.close })
    for _, entry in ipairs(entries) do
      if visit(entry) then
        return
      end
    end
  end
end

local function print_chosen()
  local chosen, left = {}, #arg
  for _, name in ipairs(arg) do
    chosen[name] = true
  end
  each_entry(function(entry)
    if chosen[entry[1]] then
      print(measure(entry))
      left = left - 1
    end
    return left == 0
  end)
  assert(left == 0, "no such operation")
end

local function print_all()
  local rows = {
    "| Operation, ns | Task | Main code | Task, thread on | Main code, thread on "
      .. "| Ten times as many |\n|---|--:|--:|--:|--:|--:|",
  }
  print(rows[1])
  each_entry(function(entry)
    local result = ev.await(process.run { arg[-1], arg[0], entry[1], stderr = "inherit" })
    assert(result.code == 0, entry[1] .. " has failed")
    rows[#rows + 1] = result.stdout:match "[^\n]*"
    print(rows[#rows])
  end)
  return table.concat(rows, "\n")
end

if arg[1] == "--record" then
  require("support.report").replace_table(folder .. "/../docs/performance.md", print_all())
elseif arg[1] then
  print_chosen()
else
  print_all()
end
