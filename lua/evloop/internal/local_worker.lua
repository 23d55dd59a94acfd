-- Workers that perform their jobs in this Lua state: the run loop, and those on idle time.

local core = require "evloop.core"
local jobs = require "evloop.internal.job"
local options = require "evloop.internal.options"

core.own_code()

local await = core.await

---@class evloop.LocalWorker: evloop.Worker
---@field first integer the queue is at the keys from `first` to `last`
---@field last integer
---@field tickets table<integer, integer> on a thread, each job's place among those from outside
---@field given table<evloop.Promise, integer> weak: the jobs' promises, and their order
---@field count integer
---@field pause fun(): evloop.Promise what it waits for before each job
---@field take_ticket? fun(front: boolean): integer set on a thread, which performs the jobs itself
---@field runner? evloop.Promise
---@field current? evloop.Job
---@field closed? boolean
local LocalWorker = { __name = "worker" }
LocalWorker.__index = LocalWorker

---@param pause fun(): evloop.Promise
---@return evloop.LocalWorker
function LocalWorker.new(pause)
  local given = setmetatable({}, { __mode = "k" })
  local fields = { first = 1, last = 0, tickets = {}, given = given, count = 0, pause = pause }
  return setmetatable(fields, LocalWorker)
end

---Takes the first job and starts it. Returns a promise of the end of that round.
---@return evloop.Promise?
function LocalWorker:begin_next()
  local job = self[self.first]
  if not job then
    return nil
  end
  self[self.first], self.tickets[self.first] = nil, nil
  self.first = self.first + 1
  self.current = job
  return jobs.begin(job)
end

function LocalWorker:end_round()
  local job = self.current
  self.current = nil
  if job then
    jobs.queue_again(job, self)
  end
end

---@param self evloop.LocalWorker
local function run(self)
  local _ <close> = setmetatable({}, {
    __close = function()
      self.runner = nil
    end,
  })
  repeat
    await(self.pause())
    await(self:begin_next())
    self:end_round()
  until self.first > self.last
end

---@param job evloop.Job
---@param front boolean
function LocalWorker:enqueue(job, front)
  local place = front and self.first - 1 or self.last + 1
  self[place] = job
  self.first, self.last = math.min(self.first, place), math.max(self.last, place)
  if self.take_ticket then
    self.tickets[place] = self.take_ticket(front)
  elseif not self.runner then
    self.runner = core.spawn(run, self):shared()
  end
end

---@param self evloop.LocalWorker
---@param name string
---@return evloop.Job
local function accept(self, name, ...)
  local job = jobs.coerce(name, ...)
  if self.closed then
    error(core.error("closed", "the worker is closed"))
  end
  self.count = self.count + 1
  self.given[jobs.promise_of(job)] = self.count
  return job
end

function LocalWorker:work(...)
  options.check_self("work", self, LocalWorker)
  local job = accept(self, "work", ...)
  self:enqueue(job, false)
  return job
end

function LocalWorker:at_next_step(...)
  options.check_self("at_next_step", self, LocalWorker)
  local job = accept(self, "at_next_step", ...)
  self:enqueue(job, true)
  return job
end

function LocalWorker:asap(...)
  options.check_self("asap", self, LocalWorker)
  local job = accept(self, "asap", ...)
  jobs.begin(job)
  jobs.queue_again(job, self)
  return job
end

---The promises of the jobs that are pending or have failed, oldest first.
---@return evloop.Promise[]
function LocalWorker:unfinished()
  local list = {}
  for promise in pairs(self.given) do
    if jobs.promise_state(promise) ~= "fulfilled" then
      list[#list + 1] = promise
    end
  end
  table.sort(list, function(a, b)
    return self.given[a] < self.given[b]
  end)
  return list
end

---@param self evloop.LocalWorker
---@param promises evloop.Promise[]
local function wait_for(self, promises)
  for _, promise in ipairs(promises) do
    await(core.quietly(promise))
  end
  await(self.runner)
end

-- The run loop cannot end, so closing it only waits, and killing it only cancels.
function LocalWorker:close()
  options.check_self("close", self, LocalWorker)
  self.closed = self.pause == core.idle
  return core.spawn(wait_for, self, self:unfinished())
end

function LocalWorker:kill()
  options.check_self("kill", self, LocalWorker)
  for _, promise in ipairs(self:unfinished()) do
    promise:cancel()
  end
  return self:close()
end

---@param err any
function LocalWorker:__close(err)
  options.check_self("__close", self, LocalWorker)
  core.await_closing(err == nil and self:close() or self:kill(), err)
end

return LocalWorker
