-- How `delegate` waits for a worker's jobs. The calls that wait for one worker at a time share a
-- *tracker*, so that each job is watched once, however many of them there are.

local core = require "evloop.core"
local jobs = require "evloop.internal.job"

core.internal_code()

local await = core.await

---@class evloop.JobTracker
---@field queue any the worker's queue or pool
---@field new_jobs? table<evloop.Job, integer> those given since the last call, and their order
---@field watched table<integer, { job: evloop.Job, task: evloop.Promise?, claimed: boolean? }>
---@field first integer the first place in `watched` that no call has dealt with
---@field last integer
---@field turn evloop.Semaphore lets the calls wait one after another
---@field calls integer how many there have been
---@field waiting integer how many of them have not ended
---@field failed? evloop.Job the latest that a call was rejected with
---@field failed_during integer `calls` at that time
local Tracker = {}

---@type table<any, evloop.JobTracker>
local trackers = setmetatable({}, { __mode = "k" })

local WEAK_KEYS = { __mode = "k" }

---Claims a failure that nobody else sees. Those who wait for the job go first.
---@param entry { job: evloop.Job, claimed: boolean? }
local function watch(entry)
  await(core.when_settled(entry.job))
  if jobs.has_failed(entry.job) then
    await(core.sleep(0))
    entry.claimed = not core.is_observed(entry.job)
    pcall(await, entry.job)
  end
end

---@param tracker evloop.JobTracker
---@return evloop.Job[]
local function list_unwatched(tracker)
  local order, list = tracker.new_jobs, {}
  if not order then
    return tracker.queue:unfinished()
  end
  for job in pairs(order) do
    list[#list + 1] = job
  end
  table.sort(list, function(a, b)
    return order[a] < order[b]
  end)
  return list
end

---@param tracker evloop.JobTracker
local function watch_new_jobs(tracker)
  for _, job in ipairs(list_unwatched(tracker)) do
    local entry = { job = job }
    entry.task = core.spawn(watch, entry):shared()
    tracker.watched[tracker.last + 1] = entry
    tracker.last = tracker.last + 1
  end
  tracker.new_jobs = setmetatable({}, WEAK_KEYS)
  core.worker_record_jobs(tracker.queue, tracker.new_jobs)
end

---Forgets the jobs up to the place `last`, and reports their claimed failures, but for the first if
---`keeps_one`. Returns that.
---@param tracker evloop.JobTracker
---@param last integer
---@param keeps_one boolean
---@return evloop.Job?
local function forget(tracker, last, keeps_one)
  local kept
  for place = tracker.first, last do
    local entry = tracker.watched[place]
    tracker.watched[place], tracker.first = nil, place + 1
    entry.task:cancel()
    if entry.claimed and keeps_one and not kept then
      kept = entry.job
    elseif entry.claimed then
      core.report(entry.job)
    end
  end
  return kept
end

---A call has ended. After the last, nothing is left behind.
function Tracker:__close()
  self.waiting = self.waiting - 1
  if self.waiting == 0 then
    trackers[self.queue] = nil
    core.worker_record_jobs(self.queue, nil)
    forget(self, self.last, false)
  end
end

---@param queue any
---@return evloop.JobTracker
local function join(queue)
  local tracker = trackers[queue]
  if not tracker then
    tracker = {
      queue = queue,
      watched = {},
      first = 1,
      last = 0,
      turn = core.mutex(),
      calls = 0,
      waiting = 0,
      failed_during = 0,
    }
    trackers[queue] = setmetatable(tracker, Tracker)
  end
  tracker.calls, tracker.waiting = tracker.calls + 1, tracker.waiting + 1
  return tracker
end

---Awaits the jobs that the worker has now. Raises a failure of theirs that nobody had seen by then.
---@param queue any
local function wait_for_jobs(queue)
  local tracker <close> = join(queue)
  local call = tracker.calls
  watch_new_jobs(tracker)
  local last = tracker.last
  local _ <close> = await(tracker.turn:acquire())
  for place = tracker.first, last do
    await(tracker.watched[place].task)
  end
  local failed = forget(tracker, last, true)
  if failed then
    tracker.failed, tracker.failed_during = failed, tracker.calls
  end
  if call <= tracker.failed_during then
    await(tracker.failed)
  end
end

return { wait_for_jobs = wait_for_jobs }
