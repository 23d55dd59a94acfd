-- The main code of a worker's own Lua state. It returns the function that C calls: once on a
-- thread, and over and over in a build without threads.

local core = require "evloop.core"
local ev = require "evloop"
local worker = require "evloop.worker"

core.internal_code()

local await = core.await

-- Lua seeds a state from its address and the second, which one worker after another may share.
math.randomseed(math.floor(core.now() * 1e6), tonumber(("%p"):format(_G):match "%x+$", 16))

core.worker_adopt(worker.current()[1])

-- So that a generator can await, and can be stopped if it spins.
rawset(_G, "coroutine", ev.coroutine)
package.loaded.coroutine = ev.coroutine

local function initialise()
  local init, installed, uses_rocks = core.worker_init()
  if uses_rocks then
    pcall(require, "luarocks.loader")
  end
  if installed then
    ev.install()
  end
  return init and init()
end

---What is being waited for, and what to call with the error of that wait, if any, once it is over.
---@type evloop.Promise?, fun(err: any)?
local awaited, afterwards

---A failure of `init` becomes that of every job, and is reported here only if there is none.
---@type evloop.Promise?, boolean
local failed_init, delivered = nil, false

local function begin()
  local task = core.spawn(initialise)
  core.worker_set_task(task)
  awaited, afterwards =
    task, function(err)
      if task:state() ~= "fulfilled" then
        failed_init = task:cancel() and core.spawn(error, err) or task
      end
    end
end

---Starts the next thing. Returns false if there will be no more.
---@return boolean
local function advance()
  local found, promise = core.worker_perform(failed_init)
  if found == "performed" then
    delivered = true
  elseif found == "started" then
    awaited, afterwards = promise, core.worker_finish
  elseif found == "nothing" then
    awaited, afterwards = promise, nil
  elseif failed_init and not delivered then
    core.report(failed_init)
  end
  return found ~= "end"
end

local function wait()
  local ok, err = pcall(await, awaited)
  if afterwards then
    afterwards(not ok and err or nil)
  end
  awaited = nil
end

local function live()
  begin()
  repeat
    if awaited then
      wait()
    end
  until not advance()
end

local begun = false

---Returns whether it could go on at once, or nothing once it has ended.
---@return boolean?
local function step()
  if not begun then
    begun = true
    begin()
  end
  local alive, more = core.step()
  local idle = afterwards == nil
  if awaited and (alive or idle) and awaited:state() == "pending" then
    return more
  elseif awaited then
    wait()
  end
  return advance() or nil
end

return core.has_threads and live or step
