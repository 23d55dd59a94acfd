-- `pool:map` over items of pure computation. The peer is the same on a pool of one thread.

local meter = require "support.meter"
local working = require "support.working"

local ITEMS, STEPS = 256, 500000

local workload = { unit = "ms in all" }

local function churn(hash)
  for step = 1, STEPS do
    hash = hash * 31 + step
  end
  return hash
end

local function measure(threads)
  local pool <close> = working.pool(threads)
  local items = {}
  for number = 1, ITEMS do
    items[number] = number
  end
  local started = meter.now()
  local results = require("evloop").await(pool:map(items, churn))
  local elapsed = meter.now() - started
  assert(#results == ITEMS and results[ITEMS] == churn(ITEMS), "wrong result")
  return elapsed
end

function workload.evloop()
  return measure(2)
end

function workload.one_thread()
  return measure(1)
end

return workload
