-- The class of jobs. Each is a promise with this as its metatable.

local core = require "evloop.core"
local options = require "evloop.internal.options"

core.internal_code()

---@alias evloop.JobState "pending"|"busy"|"performed"|"cancelled"

---A function in a worker's queue. Await it for its results.
---@class evloop.Job
---@field recurring boolean
---Same as `await(job)`.
---@field await fun(self: evloop.Job): ...
---As a promise's `next`.
---@field next fun(self: evloop.Job, on_ok?: function, on_error?: function): evloop.Promise
---As a promise's `catch`.
---@field catch fun(self: evloop.Job, fn?: fun(err: any): ...): evloop.Promise
---As a promise's `finally`.
---@field finally fun(self: evloop.Job, fn?: fun()): evloop.Promise
---A job that has failed counts as performed.
---@field state fun(self: evloop.Job): evloop.JobState
---Takes the job out of its queue, or cancels it as a task if it is busy. Returns whether it had not
---ended yet.
---@field cancel fun(self: evloop.Job): boolean
---Performs the job here and now, as a task, if it is pending and no thread has it. A recurring job
---is performed once.
---@field perform fun(self: evloop.Job): evloop.Job

local Job = core.job_metatable { __name = "job", state = core.job_state }

local promise_methods = getmetatable(core.promise()).methods
for _, name in ipairs { "await", "next", "catch", "finally", "cancel" } do
  Job[name] = promise_methods[name]
end

function Job:perform()
  options.check_self("perform", self, Job)
  core.job_perform(self)
  return self
end

function Job:__index(key)
  if key == "recurring" then
    return core.job_recurs(self)
  end
  return Job[key] or error("this is a job, not its result: await it first", 2)
end

local jobs = {}

---@type fun(fn: function, recurring: boolean): evloop.Job
jobs.new = core.job

---Whether it has ended in an error other than its cancellation.
---@param job evloop.Job
---@return boolean
function jobs.has_failed(job)
  return job:state() == "performed" and promise_methods.state(job) == "rejected"
end

return jobs
