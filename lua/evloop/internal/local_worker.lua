-- Workers that perform their jobs in this Lua state: the run loop, and those on idle time.

local core = require "evloop.core"
local options = require "evloop.internal.options"

core.internal_code()

local await = core.await

---@class evloop.LocalWorker: evloop.Worker
---@field [1] any its queue
---@field can_end boolean
local LocalWorker = {
  __name = "worker",
  work = core.worker_work,
  at_next_step = core.worker_at_next_step,
  asap = core.worker_asap,
}
LocalWorker.__index = LocalWorker

local function await_idle_time()
  await(core.idle())
end

---@param on_idle_time boolean or else it is the run loop
---@return evloop.LocalWorker
function LocalWorker.new(on_idle_time)
  local queue = core.job_queue(on_idle_time and await_idle_time or nil)
  return setmetatable({ queue, can_end = on_idle_time }, LocalWorker)
end

---@param queue any
local function wait_for(queue)
  for _, job in ipairs(queue:unfinished()) do
    await(core.when_settled(job))
  end
  local run = queue:run() -- a cancelled job may still be cleaning up
  await(run and core.when_settled(run))
end

-- The run loop cannot end, so closing it only waits, and killing it only cancels.
function LocalWorker:close()
  options.check_self("close", self, LocalWorker)
  if self.can_end then
    self[1]:close()
  end
  return core.spawn(wait_for, self[1])
end

function LocalWorker:kill()
  options.check_self("kill", self, LocalWorker)
  for _, job in ipairs(self[1]:unfinished()) do
    job:cancel()
  end
  return self:close()
end

---@param err any
function LocalWorker:__close(err)
  options.check_self("__close", self, LocalWorker)
  core.await_closing(err == nil and self:close() or self:kill(), err)
end

return LocalWorker
