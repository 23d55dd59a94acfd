-- lua main.lua SECONDS: all that is in activities/ at once, on loopback, with the loop thread on
-- and main code busy. After each round, every byte must be accounted for. At the end, memory,
-- descriptors and threads must be where they were after the first rounds.

local SECONDS = assert(tonumber(arg[1]), "usage: main.lua SECONDS")
local ROUND_MS, STUCK_MS = 500, 120000
local TASKS_PER_ACTIVITY = 2

math.randomseed(1)

local debug = require "evloop.debug"
local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local fs = require "evloop.fs"
local gauges = require "spec.stress.soak.gauges"
local ledger = require "spec.stress.soak.ledger"

local await = ev.await

local function fail(err, traceback)
  io.stderr:write(tostring(err), "\n", traceback or "", "\n")
  debug.print_handles()
  fixtures.remove_files()
  os.exit(1)
end

ev.on_error(fail)

local activities = {}
for path in fs.walk "spec/stress/soak/activities" do
  for _, activity in pairs(dofile(path)) do
    activities[#activities + 1] = activity
  end
end

-- What main code does until a round has ended

local function compute(round)
  while round:state() == "pending" do
    local chain
    for index = 1, 1000 do
      chain = { tostring(index), chain }
    end
  end
end

-- Tasks use the same library, so its sums only hold if its calls are atomic.
local function call_libraries(round)
  while round:state() == "pending" do
    ledger.received("tcp", ledger.sent "tcp")
  end
end

local FIFO = fixtures.path "fifo"
fixtures.run { "mkfifo", FIFO }

-- Only a task can end each of these reads.
local function read_blocking(round)
  local input <close> = assert(io.open(FIFO, "r+b"))
  local feeder = ev.spawn(function()
    local output <close> = await(fs.open(FIFO, "w"))
    while round:state() == "pending" do
      await(output:write(string.pack("s4", ledger.sent "blocking read")))
      await(ev.sleep(5))
    end
    output:write(string.pack("s4", ""))
  end)
  for size in input:lines(4) do
    if size == "\0\0\0\0" then
      break
    end
    ledger.received("blocking read", input:read((string.unpack("I4", size))))
  end
  await(feeder)
end

ev.event_loop_start()
local OCCUPATIONS = ev.event_loop_running() and { compute, call_libraries, read_blocking, await }
  or { await }

-- Rounds

local function start_round()
  local finish = ev.now() + ROUND_MS
  return ev.group(function(g)
    for _, activity in ipairs(activities) do
      for _ = 1, TASKS_PER_ACTIVITY do
        g:spawn(function()
          repeat
            activity()
          until ev.now() > finish
        end)
      end
    end
  end)
end

local function await_no(type_name)
  local deadline, found = ev.now() + STUCK_MS
  repeat
    assert(ev.now() < deadline, "a handle never ends: " .. type_name)
    await(ev.sleep(5))
    found = false
    for _, handle in ipairs(debug.handles()) do
      found = found or handle.type == type_name
    end
  until not found
end

local function run_round(occupation)
  local watchdog = ev.sleep(STUCK_MS):next(function()
    fail "a round is stuck"
  end)
  local round = start_round()
  occupation(round)
  await(round)
  watchdog:cancel()
  -- The servers have yet to see their last clients go.
  await_no "tcp"
  await_no "tls"
  local imbalance = ledger.imbalance()
  assert(not imbalance, imbalance)
end

--- Gives each occupation a round at least, however slow the machine is.
local function run_for(seconds)
  local finish = ev.now() + seconds * 1000
  repeat
    for _, occupation in ipairs(OCCUPATIONS) do
      run_round(occupation)
    end
  until ev.now() > finish
  await_no "timer" -- caches and sweeps end by themselves
  return gauges.read()
end

local function soak()
  local early = run_for(SECONDS / 4)
  local late = run_for(SECONDS * 3 / 4)
  ledger.print()
  gauges.compare(early, late)
  fixtures.close()
  ev.run()
  fixtures.remove_files()
end

local ok, err = xpcall(soak, require("debug").traceback)
if not ok then
  fail(err)
end
