-- What must stay flat through the soak.

local debug = require "evloop.debug"
local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local sys = require "sys"
local worker = require "evloop.worker"

local await = ev.await

local function heap()
  collectgarbage()
  collectgarbage()
  return math.floor(collectgarbage "count")
end

-- The jobs wait for each other, so each is on a thread of its own.
local function worker_heaps()
  local channel = worker.channel(0)
  local sender = fixtures.pool:work(function()
    await(channel:send(heap()))
  end)
  local sum = await(fixtures.pool:work(function()
    return await(channel:receive()) + heap()
  end))
  await(sender)
  return sum
end

local function resident()
  local status <close> = assert(io.open "/proc/self/status")
  return tonumber(status:read("a"):match "VmRSS:%s*(%d+)")
end

local function from_malloc()
  return (sys.heap_bytes() or 0) // 1024
end

local function handles()
  return #debug.handles()
end

-- A sanitizer's own memory is resident too, and keeps growing.
local SANITIZED = (os.getenv "EVLOOP_SANITIZE" or "") ~= ""

local GAUGES = {
  { name = "Lua's heap, KiB", read = heap, slack = 128 },
  { name = "workers' heaps, KiB", read = worker_heaps, slack = 64 },
  { name = "malloc's heap, KiB", read = from_malloc, slack = 1024 },
  { name = "resident memory, KiB", read = resident, slack = SANITIZED and math.huge or 32768 },
  { name = "descriptors", read = sys.descriptor_count, slack = 0 },
  { name = "threads", read = sys.thread_count, slack = 0 },
  { name = "handles", read = handles, slack = 0 },
}

local gauges = {}

function gauges.read()
  local figures = {}
  for index, gauge in ipairs(GAUGES) do
    figures[index] = gauge.read()
  end
  return figures
end

--- Prints both readings, and raises if one has grown.
function gauges.compare(early, late)
  local grown = {}
  for index, gauge in ipairs(GAUGES) do
    print(("%-22s %7d, then %d"):format(gauge.name, early[index], late[index]))
    grown[#grown + 1] = late[index] > early[index] + gauge.slack and gauge.name or nil
  end
  assert(#grown == 0, "these have grown: " .. table.concat(grown, "; "))
end

return gauges
