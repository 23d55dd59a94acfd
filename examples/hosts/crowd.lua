-- A script for the frame loop: 10,000 tasks that want far more time than a frame has.
local ev = require "evloop"

local walk = ev.async(function(position)
  for _ = 1, 3 do
    coroutine.yield()
    for _ = 1, 100 do
      position = position + math.random(-1, 1)
    end
  end
  return position
end)

local walkers = {}
for index = 1, 10000 do
  walkers[index] = walk(0)
end

ev.await_all(walkers):next(function(positions)
  print(#positions .. " walkers have arrived")
end)
