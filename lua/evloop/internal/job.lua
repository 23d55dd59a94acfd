-- Jobs: their states, and how one is performed in this Lua state.

local core = require "evloop.core"
local options = require "evloop.internal.options"

core.own_code()

local await = core.await

---@alias evloop.JobState "pending"|"busy"|"performed"|"cancelled"

---A function in a worker's queue. Await it for its results.
---@class evloop.Job
---@field recurring boolean
---@field package promise evloop.Promise
---@field package fn? function nil once a thread has the job
---@field package arguments? table
---@field package remote? evloop.Promise that thread's promise of it
---@field package busy? boolean it is being performed in this state
---@field package round? evloop.Promise the end of its latest performance in this state
local Job = { __name = "job", recurring = false }
Job.__index = Job

local jobs = { Job = Job, CONTINUE = "continue", DONE = "done" }

local promise_methods = getmetatable(core.promise()).methods

---The state of any promise, one that is disguised as a job too.
---@type fun(promise: evloop.Promise): evloop.State
jobs.promise_state = promise_methods.state

---@param promise any
---@param busy? boolean
---@return evloop.JobState
local function state_of(promise, busy)
  if promise_methods.state(promise) ~= "pending" then
    return core.is_cancelled(promise) and "cancelled" or "performed"
  end
  return busy and "busy" or "pending"
end

---@param fn function
---@param recurring boolean
---@return evloop.Job
function jobs.new(fn, recurring)
  return setmetatable({ fn = fn, recurring = recurring, promise = core.job_promise() }, Job)
end

---@return evloop.Promise
function Job:__await()
  options.check_self("__await", self, Job)
  return self.promise
end

---Same as `await(job)`.
---@return any ...
function Job:await()
  options.check_self("await", self, Job)
  return await(self.promise)
end

---As a promise's `next`.
---@param on_ok? function
---@param on_error? function
---@return evloop.Promise
function Job:next(on_ok, on_error)
  options.check_self("next", self, Job)
  return self.promise:next(on_ok, on_error)
end

---As a promise's `catch`.
---@param fn? fun(err: any): ...
---@return evloop.Promise
function Job:catch(fn)
  options.check_self("catch", self, Job)
  return self.promise:catch(fn)
end

---As a promise's `finally`.
---@param fn? fun()
---@return evloop.Promise
function Job:finally(fn)
  options.check_self("finally", self, Job)
  return self.promise:finally(fn)
end

---A job that has failed counts as performed.
---@return evloop.JobState
function Job:state()
  options.check_self("state", self, Job)
  return state_of(self.promise, self.busy or core.job_is_busy(self.remote or self.promise))
end

---Takes the job out of its queue, or cancels it as a task if it is busy. Returns whether it had not
---ended yet.
---@return boolean
function Job:cancel()
  options.check_self("cancel", self, Job)
  local was_pending = self.promise:cancel()
  if self.remote then
    self.remote:cancel()
  end
  return was_pending
end

-- A function that goes straight to a thread needs no table: its promise is disguised as its job.
local SentJob = core.job_disguise { __name = "job", recurring = false }
SentJob.__index = SentJob

function SentJob:state()
  options.check_self("state", self, SentJob)
  return state_of(self, core.job_is_busy(self))
end

for _, name in ipairs { "await", "next", "catch", "finally", "cancel" } do
  SentJob[name] = promise_methods[name]
end

function SentJob:perform()
  options.check_self("perform", self, SentJob)
  return self
end

---@param job evloop.Job
---@return boolean
local function can_begin(job)
  return job.fn ~= nil and not job.busy and job.promise:state() == "pending"
end

---@param job evloop.Job
---@param word any
---@return any ...
local function recur(job, word, ...)
  if word == jobs.DONE then
    job.promise:resolve(...)
  elseif word ~= jobs.CONTINUE then
    error("a recurring job must return worker.CONTINUE or worker.DONE", 0)
  end
end

---@param job evloop.Job
---@return any ...
local function call(job)
  local arguments = job.arguments or { n = 0 }
  if job.recurring then
    return recur(job, job.fn(table.unpack(arguments, 1, arguments.n)))
  end
  return job.fn(table.unpack(arguments, 1, arguments.n))
end

---Runs one round of the job as a task, and cancels that if the job is cancelled.
---@param job evloop.Job
local function supervise(job)
  job.busy = true
  local task = core.spawn(call, job)
  if task:state() == "pending" then
    -- Racing the job itself would count as observing its failure.
    local ended = core.quietly(job.promise)
    local interrupted = not pcall(await, core.race { core.quietly(task), ended })
    ended:cancel()
    if interrupted or core.is_cancelled(job.promise) then
      task:cancel()
      core.shield(await, core.quietly(task))
    end
  end
  job.busy = false
  if not job.recurring or task:state() == "rejected" then
    job.promise:resolve(task)
  end
end

---Returns a promise of the round's end, or nil if the job is not there to be performed.
---@param job evloop.Job
---@return evloop.Promise?
function jobs.begin(job)
  if not can_begin(job) then
    return nil
  end
  job.round = core.spawn(supervise, job)
  return job.round
end

---Performs the job here and now, as a task, if it is pending and no thread has it. A recurring job
---is performed once.
---@return evloop.Job
function Job:perform()
  options.check_self("perform", self, Job)
  jobs.begin(self)
  return self
end

---Puts a recurring job that goes on at the back of a worker's queue. If it is in the middle of a
---round, that happens afterwards, so the worker neither waits for it nor polls it.
---@param job evloop.Job
---@param worker evloop.LocalWorker
function jobs.queue_again(job, worker)
  if not (job.recurring and job.fn and job.promise:state() == "pending") then
    return
  elseif job.busy and job.round and job.round:state() == "pending" then
    core.spawn(function()
      await(core.quietly(job.round))
      jobs.queue_again(job, worker)
    end)
  else
    worker:enqueue(job, false)
  end
end

---@param job evloop.Job
---@return evloop.Promise
function jobs.promise_of(job)
  return job.promise or job --[[@as evloop.Promise]]
end

---Takes a function or a job, and returns the job with its arguments.
---@param name string of the public function, which is the caller's caller
---@param job function|evloop.Job
---@param ... any
---@return evloop.Job
function jobs.coerce(name, job, ...)
  if type(job) == "function" then
    job = jobs.new(job, false)
  elseif getmetatable(job) ~= Job and getmetatable(job) ~= SentJob then
    error(("bad argument #1 to '%s' (function or job expected, got %s)"):format(name, type(job)), 4)
  end
  if select("#", ...) > 0 and can_begin(job) then
    job.arguments = table.pack(...)
  end
  return job
end

---Hands a job that has not begun to a crew of threads, for good.
---@param job evloop.Job
---@param crew any
---@param front boolean
function jobs.send(job, crew, front)
  if not can_begin(job) then
    return
  end
  local arguments = job.arguments or { n = 0 }
  job.remote = crew:submit(front, job.recurring, job.fn, table.unpack(arguments, 1, arguments.n))
  job.fn, job.arguments = nil, nil
  job.promise:resolve(job.remote)
end

return jobs
