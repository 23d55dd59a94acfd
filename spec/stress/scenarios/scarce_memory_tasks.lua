-- For the host failing_allocator: scenes that catch any memory error, and then require each of
-- their promises to have settled.
local in_background = ...
local ev = require "evloop"
local sync = require "evloop.sync"

local await = ev.await

-- There is room for them all, so that noting one needs no memory.
local made, count = {}, 0
for index = 1, 32 do
  made[index] = false
end

local function note(promise)
  count = count + 1
  made[count] = promise
  return promise
end

local function spawn(...)
  return note(ev.spawn(...))
end

local function slow(...)
  await(ev.sleep(0))
  return ...
end

local function fail()
  slow()
  error { code = "planned" }
end

local function hang()
  await(ev.sleep(3000))
  os.exit(3) -- its cancellation was lost
end

local scenes, channel = {}, sync.channel()

function scenes.tasks()
  spawn(await, spawn(slow, 1, 2, 3))
  spawn(pcall, await, spawn(fail))
  spawn(hang):cancel()
  spawn(ev.coroutine.wrap(slow), 1, 2)
end

function scenes.chains()
  note(note(note(spawn(slow, 1, 2):next(slow)):next(fail)):catch(slow))
  note(note(spawn(fail):finally(slow)):next(slow))
  note(note(ev.sleep(0):next(slow)):finally(slow)):cancel()
end

function scenes.adoption()
  local function descend(depth)
    slow()
    return depth > 0 and spawn(descend, depth - 1) or spawn(slow, 1, 2)
  end
  spawn(await, spawn(descend, 3))
  local promise = ev.promise()
  promise:resolve(spawn(fail))
  note(promise)
end

for _, name in ipairs { "await_all", "await_any", "await_all_settled", "race", "first" } do
  scenes[name] = function()
    local inner = note(ev[name] { a = spawn(slow, 1, 2), b = spawn(fail) })
    spawn(await, note(ev[name] { inner, spawn(slow, 3) }))
    note(ev[name] { spawn(fail), spawn(fail) })
  end
end

function scenes.timeout()
  spawn(await, note(ev.timeout(ev.promise(), 0)))
  note(ev.timeout(note(ev.timeout(spawn(slow, 1, 2), 3000)), 3000))
  note(ev.timeout(spawn(slow), 3000)):cancel()
end

function scenes.with_timeout()
  spawn(ev.with_timeout, 3000, slow, 1, 2)
  spawn(ev.with_timeout, 0, ev.with_timeout, 3000, hang)
  spawn(ev.with_timeout, 0, function()
    await(note(ev.group(hang)))
  end)
  ev.context():set "value"
  ev.with_timeout(0, hang)
end

function scenes.group()
  note(ev.group(function(group)
    note(group:spawn(hang))
    note(group:spawn(slow, 1, 2))
    note(group:spawn(fail))
  end))
  note(ev.group(hang)):cancel()
end

function scenes.map()
  ev.context():set "value"
  spawn(await, note(ev.map({ a = 1, b = 2, c = 3 }, slow, { limit = 1 })))
  note(ev.map({ fail, hang, hang }, function(fn)
    fn()
  end, { limit = 2 }))
end

-- The state of a request that nobody awaits says nothing, so the tasks that await are noted.
function scenes.channel()
  channel = sync.channel(1)
  spawn(await, ev.await_all { channel:receive(), channel:receive(), spawn(fail) })
  spawn(await, ev.first { channel:receive(), channel:receive() })
  for number = 1, 5 do
    note(channel:send(number))
  end
  slow()
  spawn(await, ev.timeout(channel:receive(), 3000))
end

function scenes.lock()
  local lock = sync.mutex()
  local function hold()
    local _ <close> = await(lock:acquire())
    slow()
  end
  spawn(await, ev.await_all { lock:acquire(), spawn(fail) })
  spawn(hold)
  spawn(hold):cancel()
  spawn(hold)
end

function scenes.pool()
  local function create()
    return slow {}
  end
  local pool = sync.pool { create = create, close = slow, size = 1 }
  local function borrow(fn)
    local _ <close> = await(pool:acquire())
    fn()
  end
  spawn(borrow, fail)
  spawn(borrow, slow)
  spawn(borrow, slow):cancel()
  spawn(await, ev.await_all { pool:acquire(), spawn(fail) })
  spawn(borrow, slow)
end

local function play(scene)
  if in_background then
    ev.event_loop_start()
  end
  local ok, err = pcall(scene)
  assert(ok or err == "not enough memory" or err.code == "timeout", err)
  -- The call that meets the memory error raises it, and is made again.
  for _ = 1, 3 do
    pcall(channel.close, channel)
    pcall(ev.run)
  end
  for index = 1, count do
    if made[index]:state() == "pending" then
      error(("promise %d is left pending"):format(index))
    end
  end
end

ev.on_error(function() end)
for name, scene in pairs(scenes) do
  scenes[name] = function()
    play(scene)
  end
end
return scenes
