-- How `pool:map` cuts a table into jobs, and puts their results together.

local core = require "evloop.core"

core.internal_code()

local await = core.await

-- There are this many jobs for each thread: enough to even the load out, while the function and
-- its upvalues are copied only once for each.
local SLICES_PER_THREAD = 16

-- Among a job's arguments, it keeps streams from moving. Those of the first slices would be lost if
-- a later slice were refused.
local COPIES_ONLY = core.copies_only()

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

---Gives the pool its jobs. Returns a function that awaits the results, and its arguments.
---@param pool evloop.WorkerPool
---@param t table
---@param fn function
---@return function, any ...
local function scatter(pool, t, fn)
  local values, keys, count = core.items(t)
  local length = math.max(1, math.ceil(count / (pool.size * SLICES_PER_THREAD)))
  local slices, map_slice = {}, slice_mapper(fn)
  for first = 1, count, length do
    local last = math.min(count, first + length - 1)
    local some_values = table.move(values, first, last, 1, {})
    local some_keys = keys and table.move(keys, first, last, 1, {})
    local ok, job =
      pcall(pool.work, pool, map_slice, first, last, some_values, some_keys, COPIES_ONLY)
    if not ok then
      cancel_all(slices)
      -- Sending the whole of `t` fails too, with an error that names the place in `t` or `fn`.
      pool:work(function() end, t, fn, COPIES_ONLY):cancel()
      error(job, 0)
    end
    slices[#slices + 1] = job
  end
  return gather, slices, length, keys, count
end

return { scatter = scatter }
