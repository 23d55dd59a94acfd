local core = require "evloop.core"
local delegation = require "evloop.internal.delegation"
local jobs = require "evloop.internal.job"
local options = require "evloop.internal.options"
local LocalWorker = require "evloop.internal.local_worker"
local ThreadWorker = require "evloop.internal.thread_worker"

core.internal_code()

local MAX_THREADS = 1024

---Performs one job at a time. `<close>` closes it, or kills it if an error is unwinding.
---@class evloop.Worker
---Puts a function or a job at the back of the queue, with its arguments, and returns the job.
---@field work fun(self: evloop.Worker, job: function|evloop.Job, ...: any): evloop.Job
---The same, at the front.
---@field at_next_step fun(self: evloop.Worker, job: function|evloop.Job, ...: any): evloop.Job
---Performs the job at once on the worker's own thread; from another, as `at_next_step`.
---@field asap fun(self: evloop.Worker, job: function|evloop.Job, ...: any): evloop.Job
---Takes no more jobs. The promise is fulfilled once those that it has are done.
---@field close fun(self: evloop.Worker): evloop.Promise
---Cancels its jobs, and stops the one that is running. The promise is of its end.
---@field kill fun(self: evloop.Worker): evloop.Promise

---A worker of several threads, each of which performs one job at a time.
---@class evloop.WorkerPool: evloop.Worker
---@field size integer the number of threads
---As `ev.map`, spread over the threads.
---@field map fun(self: evloop.WorkerPool, t: table, fn: fun(value, key): any): evloop.Promise

---@class evloop.WorkerOptions
---@field init? function runs first, in each thread's state
---@field thread? boolean `false` shares this state, and works only while the loop is idle

---The run loop, as a worker.
---@class evloop.RunLoop: evloop.Worker
local loop = LocalWorker.new(false) --[[@as evloop.RunLoop]]

---A worker with a thread, a Lua state and a loop of its own.
---@param settings? evloop.WorkerOptions
---@return evloop.Worker
function loop:create_worker(settings)
  options.refuse("create_worker", self ~= loop, "call it with a colon, on the run loop")
  settings = settings or {}
  options.check("create_worker", settings, { init = "function", thread = "boolean" })
  if settings.thread ~= false then
    return ThreadWorker.new(nil, settings.init)
  end
  local idler = LocalWorker.new(true)
  if settings.init then
    idler:work(settings.init)
  end
  return idler
end

---@param other evloop.Worker
---@param outcome any
---@return any ...
local function after(other, outcome)
  delegation.wait_for_jobs(other[1])
  if type(outcome) == "function" then
    return outcome()
  end
  return outcome
end

---A promise of `outcome`, or of what it returns if it is a function, which then runs on this loop.
---It settles after every job that `other` has been given so far, and rejects if one of them failed
---unobserved.
---@param outcome any
---@param other evloop.Worker
---@return evloop.Promise
function loop:delegate(outcome, other)
  options.refuse("delegate", self ~= loop, "call it with a colon, on the run loop")
  local kind = getmetatable(other)
  options.refuse("delegate", kind ~= LocalWorker and kind ~= ThreadWorker, "worker expected")
  local task = core.spawn_for_caller(after, other, outcome)
  return task
end

---Job queues: on the loop, on its idle time and on threads.
---@class evloop.worker
local worker = {}

---What a recurring job returns to be performed again.
---@type string
worker.CONTINUE = "continue"

---What it returns, before its results, when it has finished.
---@type string
worker.DONE = "done"

---A job that does nothing, and is always performed already.
---@type evloop.Job
worker.NOOP = jobs.new(function() end, false):perform()

---The run loop of this Lua state. In a job on a thread, it is that thread's worker.
---@return evloop.RunLoop
function worker.current()
  return loop
end

---@param fn function
---@return evloop.Job
function worker.job(fn)
  options.refuse("job", type(fn) ~= "function", "function expected, got " .. type(fn))
  return jobs.new(fn, false)
end

---A job that goes to the back of its queue again for as long as `fn` returns `worker.CONTINUE`.
---@param fn function
---@return evloop.Job
function worker.recurring(fn)
  options.refuse("recurring", type(fn) ~= "function", "function expected, got " .. type(fn))
  return jobs.new(fn, true)
end

---A worker of `size` threads, or of one for each core that affinity and the CPU quota allow.
---@param size? integer
---@param settings? { init?: function }
---@return evloop.WorkerPool
function worker.pool(size, settings)
  size = size or math.min(core.cores(), MAX_THREADS)
  options.pass_on("pool", core.check_range, size, "the size", 1, MAX_THREADS)
  options.check("pool", settings or {}, { init = "function" })
  return ThreadWorker.new(size, settings and settings.init)
end

---A channel that can be passed to threads. Its messages are copies, but socket streams and
---listeners move.
---@type fun(capacity?: integer): evloop.Channel
worker.channel = core.worker_channel

return worker
