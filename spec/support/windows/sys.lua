-- The part of the module `sys` that Windows has.
local system = require "system"

local sys = {}

function sys.now()
  return system.monotime() * 1000
end

function sys.sleep(ms)
  local finish = sys.now() + ms
  while sys.now() < finish do
    system.sleep(0.001)
  end
  return 0
end

function sys.thread_id()
  return 1
end

return sys
