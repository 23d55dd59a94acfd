-- A script for the threaded host. Its functions are called from eight threads, one at a time.
-- luacheck: globals arrive order
local ev = require "evloop"

local parts = ...
local doors_open, arrived = ev.promise(), 0

-- Every worker gets the same promise, which is fulfilled when the last of them has come.
function arrive(expected)
  arrived = arrived + 1
  if arrived == expected then
    doors_open:resolve(ev.sleep(1))
  end
  return doors_open
end

order = ev.async(function(number)
  local part = ev.await(parts[number])
  ev.await(ev.sleep(1))
  return part * 2
end)
