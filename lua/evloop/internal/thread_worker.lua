-- Workers and pools whose jobs run in Lua states of their own.

local core = require "evloop.core"
local options = require "evloop.internal.options"

core.own_code()

local await = core.await

-- `map` makes this many jobs for each thread: enough to even the load out, while the function and
-- its upvalues are copied only once for each.
local SLICES_PER_THREAD = 16

---@class evloop.ThreadWorker: evloop.Pool
---@field [1] any its crew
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
  local crew = core.crew(size, paths, loaders(), init, installed, uses_rocks)
  return setmetatable({ crew, size = size or 1 }, ThreadWorker)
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
local function keep_driving(self)
  if not (self.driver and self.driver:state() == "pending") then
    self.driver = core.spawn(drive, self):shared():unref()
  end
end

local has_threads = core.build.threads

for _, name in ipairs(has_threads and {} or { "work", "at_next_step", "asap" }) do
  local give = ThreadWorker[name]
  ThreadWorker[name] = function(self, ...)
    local job = give(self, ...)
    if getmetatable(self) == ThreadWorker then
      keep_driving(self)
    end
    return job
  end
end

---@param self evloop.ThreadWorker
---@param kill boolean
---@return evloop.Promise
local function finish(self, kill)
  local ended = self[1]:finish(kill)
  if not has_threads then
    keep_driving(self)
  end
  return ended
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
  core.await_closing(finish(self, err ~= nil), err)
end

---@param slices evloop.Job[]
local function cancel_all(slices)
  for _, job in ipairs(slices) do
    job:cancel()
  end
end

local Slices = { __close = cancel_all }

---@param slices evloop.Job[]
---@param length integer of a slice
---@param keys? any[] nil for a list
---@param count integer
---@return table
local function gather(slices, length, keys, count)
  local _ <close> = setmetatable(slices, Slices)
  local parts, results = await(core.await_all(slices)), {}
  for index = 1, count do
    local value = parts[(index - 1) // length + 1][(index - 1) % length + 1]
    if keys then
      results[keys[index]] = value
    elseif value == nil then
      results.n = count
    else
      results[index] = value
    end
  end
  return results
end

---@param fn function
---@return function
local function slice_mapper(fn)
  return function(first, last, values, keys)
    local results = {}
    for position = 1, last - first + 1 do
      if keys then
        results[position] = fn(values[position], keys[position])
      else
        results[position] = fn(values[position], first + position - 1)
      end
    end
    return results
  end
end

function ThreadWorker:map(t, fn)
  options.check_self("map", self, ThreadWorker)
  if type(t) ~= "table" then
    error(("bad argument #1 to 'map' (table expected, got %s)"):format(type(t)), 2)
  elseif type(fn) ~= "function" then
    error(("bad argument #2 to 'map' (function expected, got %s)"):format(type(fn)), 2)
  end
  local values, keys, count = core.items(t)
  local length = math.max(1, math.ceil(count / (self.size * SLICES_PER_THREAD)))
  local slices, map_slice = {}, slice_mapper(fn)
  for first = 1, count, length do
    local last = math.min(count, first + length - 1)
    local some_values = table.move(values, first, last, 1, {})
    local some_keys = keys and table.move(keys, first, last, 1, {})
    local ok, job = pcall(self.work, self, map_slice, first, last, some_values, some_keys)
    if not ok then
      cancel_all(slices)
      -- Sent whole, they are refused too, and the culprit is named by its place in `t` or `fn`.
      self:work(function() end, t, fn):cancel()
      error(job, 0)
    end
    slices[#slices + 1] = job
  end
  local task = core.spawn_for_caller(gather, slices, length, keys, count)
  return task
end

return ThreadWorker
