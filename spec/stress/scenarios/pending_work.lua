-- One round of the host state_rounds: leaves every kind of work pending for lua_close to find.
-- The round's number decides what the loop thread is doing by then.
local ev = require "evloop"
local sys = require "sys"

local round = ...
local await, sleep = ev.await, ev.sleep

local function leave_running(fn)
  return ev.spawn(fn):unref()
end

if round % 8 ~= 0 then
  assert(ev.event_loop_start { interrupt = round % 8 ~= 1 } == ev.build.threads)
end

-- The pipe stays open, and counts as a leak, unless the task's handler runs.
leave_running(function()
  local reader, writer = sys.pipe()
  local _ <close> = setmetatable({}, {
    __close = function()
      sys.close(reader)
      sys.close(writer)
    end,
  })
  await(ev.readable(reader))
end)

local sleeper = leave_running(function()
  await(sleep(600000))
end)

leave_running(function()
  await(ev.timeout(ev.race { sleeper, ev.promise():next(print) }, 600000))
end)

leave_running(function()
  while true do
    await(sleep(0.05))
  end
end)

if round % 3 == 1 then
  await(sleep(0.1))
elseif round % 3 == 2 then
  sys.sleep(0.2)
end
