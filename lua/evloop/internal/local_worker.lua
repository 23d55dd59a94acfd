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

---A task, so that in a finaliser it comes after the jobs that were given there. The run loop cannot
---end, so closing it only waits, and killing it only cancels.
---@param self evloop.LocalWorker
---@param kill boolean
local function finish(self, kill)
  local queue = self[1]
  local unfinished = queue:unfinished()
  if self.can_end then
    queue:close()
  end
  for _, job in ipairs(kill and unfinished or {}) do
    job:cancel()
  end
  for _, job in ipairs(unfinished) do
    await(core.when_settled(job))
  end
  local run = queue:run() -- a cancelled job may still be cleaning up
  await(run and core.when_settled(run))
end

function LocalWorker:close()
  options.check_self("close", self, LocalWorker)
  return core.spawn(finish, self, false)
end

function LocalWorker:kill()
  options.check_self("kill", self, LocalWorker)
  return core.spawn(finish, self, true)
end

---@param err any
function LocalWorker:__close(err)
  options.check_self("__close", self, LocalWorker)
  core.await_closing(core.is_cut_short(err) and self:kill() or self:close(), err)
end

return LocalWorker
