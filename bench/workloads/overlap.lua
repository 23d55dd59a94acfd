-- A task sleeps while main code computes.

local meter = require "support.meter"

return require "support.overlapping"(function(ms)
  local deadline, hash = meter.now() + ms, 0
  while meter.now() < deadline do
    for number = 1, 1000 do
      hash = hash * 31 + number
    end
  end
  return hash
end)
