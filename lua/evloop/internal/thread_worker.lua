-- Workers and pools whose jobs run in Lua states of their own.

local core = require "evloop.core"
local jobs = require "evloop.internal.job"

core.own_code()

local await, Job = core.await, jobs.Job

-- `map` makes this many jobs for each thread: enough to even the load out, while the function and
-- its upvalues are copied only once for each.
local SLICES_PER_THREAD = 16

---@class evloop.ThreadWorker: evloop.Pool
---@field crew any
---@field size integer
---@field adopted table<evloop.Promise, true> weak: the promises of jobs that were made beforehand
---@field driver? evloop.Promise
local ThreadWorker = { __name = "worker" }
ThreadWorker.__index = ThreadWorker

---@return table<string, function>
local function loaders()
  local found = {}
  for name, loader in pairs(package.preload) do
    found[name] = pcall(core.check_loader, loader) and loader or nil
  end
  return found
end

---@param size integer
---@param init? function
---@return evloop.ThreadWorker
function ThreadWorker.new(size, init)
  local paths = { path = package.path, cpath = package.cpath }
  local installed = rawget(_G, "await") == core.await
  local uses_rocks = package.loaded["luarocks.loader"] ~= nil
  local crew = core.crew(size, paths, loaders(), init, installed, uses_rocks)
  local adopted = setmetatable({}, { __mode = "k" })
  return setmetatable({ crew = crew, size = size, adopted = adopted }, ThreadWorker)
end

---Without threads, the loop steps the states while it is idle. It cannot see what those wait for.
---@param self evloop.ThreadWorker
local function drive(self)
  repeat
    await(core.idle())
    local busy, more = self.crew:step()
    if busy and not more then
      await(core.sleep(1))
    end
  until not busy
end

---@param self evloop.ThreadWorker
local function keep_driving(self)
  if not (self.driver and self.driver:state() == "pending") then
    self.driver = core.spawn(drive, self):shared():unref()
  end
end

local has_threads = core.build.threads

---@param self evloop.ThreadWorker
---@param name string
---@param front boolean
---@param job function|evloop.Job
---@return evloop.Job
local function submit(self, name, front, job, ...)
  if type(job) == "function" then
    job = setmetatable({ promise = self.crew:submit(front, false, job, ...) }, Job)
  else
    job = jobs.coerce(name, job, ...)
    jobs.send(job, self.crew, front)
    self.adopted[jobs.promise_of(job)] = true
  end
  if not has_threads then
    keep_driving(self)
  end
  return job
end

function ThreadWorker:work(...)
  return (submit(self, "work", false, ...))
end

function ThreadWorker:at_next_step(...)
  return (submit(self, "at_next_step", true, ...))
end

function ThreadWorker:asap(...)
  return (submit(self, "asap", true, ...))
end

---The promises of the jobs that are pending or have failed.
---@return evloop.Promise[]
function ThreadWorker:unfinished()
  local list = self.crew:unfinished()
  for promise in pairs(self.adopted) do
    list[#list + 1] = promise
  end
  return list
end

---@param self evloop.ThreadWorker
---@param kill boolean
---@return evloop.Promise
local function finish(self, kill)
  local ended = self.crew:finish(kill)
  if not has_threads then
    keep_driving(self)
  end
  return ended
end

function ThreadWorker:close()
  return finish(self, false)
end

function ThreadWorker:kill()
  return finish(self, true)
end

---@param err any
function ThreadWorker:__close(err)
  core.await_closing(finish(self, err ~= nil), err)
end

local Slices = {}

function Slices:__close()
  for _, job in ipairs(self) do
    job:cancel()
  end
end

---@param slices evloop.Job[]
---@param keys any[][]
---@return table
local function gather(slices, keys)
  local _ <close> = slices
  local results, count, holes = {}, 0, false
  for index, values in ipairs(await(core.await_all(slices))) do
    for position, key in ipairs(keys[index]) do
      results[key] = values[position]
      count, holes = count + 1, holes or values[position] == nil
    end
  end
  results.n = holes and keys.is_list and count or results.n
  return results
end

function ThreadWorker:map(t, fn)
  local values, all_keys, count = core.items(t)
  if type(fn) ~= "function" then
    error(("bad argument #2 to 'map' (function expected, got %s)"):format(type(fn)), 2)
  end
  local function map_slice(slice_values, slice_keys)
    local results = {}
    for position = 1, #slice_keys do
      results[position] = fn(slice_values[position], slice_keys[position])
    end
    return results
  end
  local length = math.max(1, math.ceil(count / (self.size * SLICES_PER_THREAD)))
  local slices, keys = setmetatable({}, Slices), { is_list = all_keys == nil }
  local refused <close> = setmetatable({}, Slices)
  for first = 1, count, length do
    local last, slice_keys = math.min(count, first + length - 1), {}
    for position = first, last do
      slice_keys[position - first + 1] = all_keys and all_keys[position] or position
    end
    keys[#keys + 1] = slice_keys
    refused[#keys] = self:work(map_slice, table.move(values, first, last, 1, {}), slice_keys)
  end
  for index = #refused, 1, -1 do
    slices[index], refused[index] = refused[index], nil
  end
  local task = core.spawn_for_caller(gather, slices, keys)
  return task
end

return ThreadWorker
