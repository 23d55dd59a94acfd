-- Workers and pools whose jobs run in Lua states of their own.

local core = require "evloop.core"
local options = require "evloop.internal.options"
local slices = require "evloop.internal.slices"

core.internal_code()

local await = core.await

---@class evloop.ThreadWorker: evloop.WorkerPool
---@field [1] any its pool
---@field driver? evloop.Promise
local ThreadWorker = {
  __name = "worker",
  work = core.worker_work,
  at_next_step = core.worker_at_next_step,
  asap = core.worker_asap,
}
ThreadWorker.__index = ThreadWorker

---@return table<string, function>
local function loaders()
  local found = {}
  for name, loader in pairs(package.preload) do
    found[name] = pcall(core.check_loader, loader) and loader or nil
  end
  return found
end

---@param size? integer of a pool
---@param init? function
---@return evloop.ThreadWorker
function ThreadWorker.new(size, init)
  local paths = { path = package.path, cpath = package.cpath }
  local installed = rawget(_G, "await") == core.await
  local uses_rocks = package.loaded["luarocks.loader"] ~= nil
  local pool = core.worker_pool(size, paths, loaders(), init, installed, uses_rocks)
  return setmetatable({ pool, size = size or 1 }, ThreadWorker)
end

---Without threads, the loop steps the states while it is idle. It cannot see what those wait for.
---@param self evloop.ThreadWorker
local function drive(self)
  repeat
    await(core.idle())
    local busy, more = self[1]:step()
    if busy and not more then
      await(core.sleep(1))
    end
  until not busy
end

---@param self evloop.ThreadWorker
local function drive_despite_memory_errors(self)
  local ok, err
  repeat
    ok, err = pcall(drive, self)
  until err ~= "not enough memory"
  assert(ok, err)
end

---@param self evloop.ThreadWorker
local function start_driver(self)
  if not (self.driver and self.driver:state() == "pending") then
    self.driver = core.spawn(drive_despite_memory_errors, self):shared():unref()
    if self.driver:state() == "rejected" then
      await(self.driver)
    end
  end
end

---Call this before giving the driver work, so that running out of memory here strands no job.
---@param self evloop.ThreadWorker
local function keep_driving(self)
  if collectgarbage "isrunning" == nil then -- in a finaliser, where the driver cannot be looked at
    core.spawn(start_driver, self)
  else
    start_driver(self)
  end
end

for _, name in ipairs(core.has_threads and {} or { "work", "at_next_step", "asap" }) do
  local give = ThreadWorker[name]
  ThreadWorker[name] = function(self, ...)
    if getmetatable(self) == ThreadWorker then
      keep_driving(self)
    end
    return give(self, ...)
  end
end

---@param self evloop.ThreadWorker
---@param kill boolean
---@return evloop.Promise
local function finish(self, kill)
  if not core.has_threads then
    keep_driving(self)
  end
  return self[1]:finish(kill)
end

function ThreadWorker:close()
  options.check_self("close", self, ThreadWorker)
  return finish(self, false)
end

function ThreadWorker:kill()
  options.check_self("kill", self, ThreadWorker)
  return finish(self, true)
end

---@param err any
function ThreadWorker:__close(err)
  options.check_self("__close", self, ThreadWorker)
  core.await_closing(finish(self, core.is_cut_short(err)), err)
end

function ThreadWorker:map(t, fn)
  options.check_self("map", self, ThreadWorker)
  options.check_type("map", 1, t, "table")
  options.check_type("map", 2, fn, "function")
  local task = core.spawn_for_caller(slices.scatter(self, t, fn))
  return task
end

return ThreadWorker
