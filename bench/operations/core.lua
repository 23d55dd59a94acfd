-- Promises, tasks, time and diagnosis.

local debug = require "evloop.debug"
local ev = require "evloop"
local operating = require "support.operating"

local await, spawn, sleep, promise = ev.await, ev.spawn, ev.sleep, ev.promise
local list, repeated = operating.list, operating.repeated
local same, wait_once = operating.same, operating.wait_once

local function over_pending(combine)
  return function(count)
    local promises = list(count, function()
      return promise()
    end)
    local combined = combine(promises)
    for index = 1, count do
      promises[index]:resolve(index)
    end
    await(combined)
  end
end

local function chained(method)
  return function(count)
    local chain = sleep(0)
    for _ = 1, count do
      chain = chain[method](chain, same)
    end
    await(chain)
  end
end

-- stylua: ignore
return {
  { "promise, resolve, await", 1e5, repeated(function(n)
    local p = promise()
    p:resolve(n)
    await(p)
  end) },
  { "reject and catch", 1e4, repeated(function(n)
    local p = promise()
    p:reject(n)
    pcall(await, p)
  end) },
  { "spawn, no wait", 1e5, repeated(function(n) await(spawn(same, n)) end) },
  { "spawn, one wait", 5e4, repeated(function(n) await(spawn(wait_once, n)) end) },
  { "spawn, failing", 1e4, repeated(function() pcall(await, spawn(error, "x")) end) },
  { "spawn, all pending", 1e4, function(count)
    await(ev.await_all(list(count, function(n) return spawn(wait_once, n) end)))
  end },
  { "cancel", 2e4, repeated(function()
    local task = spawn(await, promise())
    task:cancel()
    pcall(await, task)
  end) },
  { "cancel, one of many waiters", 2e3, function(count)
    operating.crowd(count, same, promise())
  end },
  { "unref, one of many waiters", 2e3, function(count)
    local gate = promise()
    for _ = 1, count do spawn(await, gate):unref() end
    gate:resolve()
    await(sleep(0))
  end },
  { "race against one lasting promise", 2e4, function(count)
    local lasting = promise()
    for _ = 1, count do await(ev.race { lasting, sleep(0) }) end
  end },
  { "sleep(0)", 1e5, repeated(function() await(sleep(0)) end) },
  { "next", 1e4, chained "next" },
  { "catch, unused", 1e4, chained "catch" },
  { "finally", 1e4, chained "finally" },
  { "timeout, unused", 5e4, repeated(function() await(ev.timeout(sleep(0), 1e4)) end) },
  { "with_timeout, unused", 5e4, repeated(function() ev.with_timeout(1e4, await, sleep(0)) end) },
  { "context, set and get", 5e4, function(count)
    local variable = ev.context()
    for n = 1, count do variable:set(n); variable:get() end
  end },
  { "race of two", 5e4, repeated(function() await(ev.race { sleep(0), sleep(1e4) }) end) },
  { "timeout, expiring", 1e4, repeated(function() pcall(await, ev.timeout(promise(), 0)) end) },
  { "await_all, an input", 2e4, over_pending(ev.await_all) },
  { "await_all_settled, an input", 1e4, over_pending(ev.await_all_settled) },
  { "await_any, an input", 2e4, over_pending(ev.await_any) },
  { "first, an input", 2e4, over_pending(ev.first) },
  { "now", 1e5, repeated(function() ev.now() end) },
  { "exclusive", 1e5, repeated(function() ev.exclusive(same) end) },
  { "shield", 1e5, repeated(function() ev.shield(same) end) },
  { "generator, a value", 1e5, function(count)
    for _ in ev.coroutine.wrap(repeated(coroutine.yield)), count do end -- luacheck: ignore 542
  end },
  { "run", 2e4, repeated(function() ev.run(same) end), main_only = true },
  { "step, idle", 1e5, repeated(function() ev.step() end), main_only = true },
  { "every, a beat in virtual time", 1e4, function(count)
    debug.virtual_time(function()
      local beating = ev.every(1, same)
      await(sleep(count))
      beating:cancel()
    end)
  end },
  { "debug.keep", 1e4, repeated(function() debug.keep() end), main_only = true },
  { "debug.handles, a task", 1e3, function(count)
    local gate = promise()
    for _ = 1, count do spawn(await, gate) end
    debug.handles()
    gate:resolve()
    await(sleep(0))
  end },
}
