-- LUA_INIT runs this in each interpreter of a checked build. It is the finaliser that checked.h has
-- the collector run wherever the module allocates. That calls the module on objects of its own,
-- which share the loop's anchors, timers and agenda with those of the spec, and ends the process if
-- a call acts at once, out of order or wrongly.
local checked = { 0, 0, 0, 0, 0 } -- checked.h keeps its counts here
local exit, stderr, traceback, loaded = os.exit, io.stderr, debug.traceback, package.loaded

-- Nothing is collected by force while its own calls are being made, or they would never end.
local SPENT, SKIPS, PAUSED = 1, 2, 4

local function expect(holds, complaint)
  if not holds then
    stderr:write(traceback("checked build: " .. complaint, 2), "\n")
    exit(70)
  end
end

-- The module as the finaliser last saw it: a spec may unload it before the calls are made.
local last_core

-- `timeout` asks this for its promise before it allocates anything.
local pause = setmetatable({}, {
  __await = function()
    checked[PAUSED] = 1
    return last_core.await_all {}
  end,
})

local function meddle(core)
  local resolved, cancelled, channel = core.promise(), core.promise(), core.channel(1)
  local receive, acquire = channel:receive(), core.mutex():acquire()
  local limited, raced = core.timeout(cancelled, 60000), core.race { resolved, cancelled }
  resolved:resolve "value"
  cancelled:cancel()
  channel:send "first"
  channel:send "second"
  channel:close()
  for _, promise in ipairs { resolved, cancelled, receive, acquire, limited, raced } do
    expect(promise:state() == "pending", "a call in a finaliser has settled a promise")
  end
  expect(#channel == 0, "a call in a finaliser has sent a message")

  core.spawn(function()
    expect(raced:state() == "fulfilled" and core.await(raced) == "value", "a race went wrong")
    expect(limited:state() == "rejected", "a cancellation did not reach a time-out")
    expect(core.await(receive) == "first", "a finaliser's calls were made out of order")
    expect(channel:try_receive() == "second", "a finaliser's message was lost")
    core.await(acquire):release()
    checked[PAUSED] = 0
  end)
end

-- Some specs overflow the stack on purpose.
local function has_stack_for(calls)
  return calls == 0 or select(2, pcall(has_stack_for, calls - 1)) == true
end

function checked.__gc()
  local core = loaded["evloop.core"]
  last_core = core or last_core
  if not core then
    checked.renew_budget()
  -- A loop that has closed, or is that of the parent process, refuses the first call.
  elseif has_stack_for(10) and pcall(core.timeout, pause, 0) then
    local ok, err = pcall(meddle, core)
    expect(ok, tostring(err))
  end
end

function checked.renew_budget()
  checked[SPENT], checked[SKIPS] = 0, 0
end

debug.getregistry()["spec.checked"] = checked
