-- lua soak.lua SECONDS: a server, clients, timers, cancellations, workers and child processes, all
-- at once on loopback, with the loop thread on and main code busy. After each round, every byte
-- must be accounted for. At the end, memory, descriptors and threads must be where they were early.

local debug = require "evloop.debug"
local ev = require "evloop"
local net = require "evloop.net"
local process = require "evloop.process"
local sync = require "evloop.sync"
local sys = require "sys"
local worker = require "evloop.worker"

local await, sleep, random = ev.await, ev.sleep, math.random

local SECONDS = assert(tonumber(arg[1]), "usage: soak.lua SECONDS")
local ROUND_MS = 500

math.randomseed(1)

local function make_noise(words)
  local parts = {}
  for index = 1, words do
    parts[index] = string.pack("j", random(0))
  end
  return table.concat(parts)
end

local NOISE = make_noise(25000)

local function some_bytes()
  local first = random(#NOISE)
  return NOISE:sub(first, first + (1 << random(0, 17)))
end

local total = setmetatable({}, {
  __index = function()
    return 0
  end,
})

local function add(name, amount)
  total[name] = total[name] + amount
end

local function each_chunk(stream)
  return function()
    return await(stream:read())
  end
end

-- Servers

local echo, sink = net.listen(), net.listen()

local servers = ev.await_all {
  echo:serve(function(stream)
    for chunk in each_chunk(stream) do
      add("echoed", #chunk)
      await(stream:write(chunk))
    end
  end),
  sink:serve(function(stream)
    for chunk in each_chunk(stream) do
      add("sunk", #chunk)
    end
    add("sinks closed", 1)
  end),
}

-- Activities

local pool = worker.pool(2)
local activities = {}

-- Its reads keep timing out, which must lose nothing.
function activities.echo_client()
  local stream <close> = await(net.connect(echo:address()))
  local bytes, parts = some_bytes(), {}
  stream:write(bytes)
  stream:shutdown()
  repeat
    local ok, chunk = pcall(await, ev.timeout(stream:read(random(20000)), random() * 0.3))
    assert(ok or chunk.code == "timeout", chunk)
    parts[#parts + 1] = ok and chunk or nil
  until ok and not chunk
  assert(table.concat(parts) == bytes, "the echo differs")
  add("sent for echo", #bytes)
end

function activities.cancelled_writer()
  local stream = await(net.connect(sink:address()))
  add("sinks opened", 1)
  local writer = ev.spawn(function()
    while true do
      local bytes = some_bytes()
      add("poured", #bytes)
      await(stream:write(bytes))
      await(sleep(0))
    end
  end)
  assert(select(2, pcall(await, ev.timeout(writer, random() * 3))).code == "timeout")
  await(stream:close())
end

function activities.timers()
  local began, ms = ev.now(), random() * 3
  await(ev.race { sleep(ms), sleep(60000), ev.promise() })
  assert(ev.now() - began >= ms - 1e-6, "a timer was early")
  add("timers", 1)
end

function activities.channel()
  local channel, sum = sync.channel(random(0, 3)), 0
  await(ev.group(function(g)
    g:spawn(function()
      local _ <close> = channel
      for number = 1, 20 do
        await(channel:send(number))
      end
    end)
    repeat
      local key, number = await(ev.first { channel:receive(), sleep(0) })
      sum = sum + (number or 0)
    until key == 1 and not number
  end))
  assert(sum == 210, "messages were lost")
  add("messages", 20)
  await(sleep(1))
end

function activities.job()
  local bytes = some_bytes()
  local idle = pool:work(function()
    await(sleep(60000))
  end)
  await(sleep(random()))
  idle:cancel()
  assert(await(pool:work(string.reverse, bytes)) == bytes:reverse(), "the job's result differs")
  add("reversed", #bytes)
end

function activities.child()
  local bytes = some_bytes()
  assert(await(process.run { "cat", input = bytes }).stdout == bytes, "the child's output differs")
  add("piped", #bytes)
  local sleeper <close> = process.spawn { "sleep", "60" }
  assert(not pcall(await, ev.timeout(sleeper:wait(), random() * 2)))
  await(sleep(10))
end

-- Rounds

local function compute_until(promise)
  while promise:state() == "pending" do
    local chain
    for index = 1, 1000 do
      chain = { tostring(index), chain }
    end
  end
end

local function round()
  local finish = ev.now() + ROUND_MS
  local all = ev.group(function(g)
    for _, activity in pairs(activities) do
      for _ = 1, 3 do
        g:spawn(function()
          repeat
            activity()
          until ev.now() > finish
        end)
      end
    end
  end)
  if ev.event_loop_running() then
    compute_until(all)
  end
  await(all)
  -- Only the two listeners and the pool may be left, once the servers have seen their clients go.
  await(ev.timeout(
    ev.spawn(function()
      repeat
        await(sleep(5))
        local streams = 0
        for _, handle in ipairs(debug.handles()) do
          streams = streams + (handle.type == "tcp" and 1 or 0)
        end
      until streams == 0 and total["sinks closed"] == total["sinks opened"]
    end),
    30000
  ))
  assert(total.echoed == total["sent for echo"], "echoed bytes are missing")
  assert(total.sunk == total.poured, "poured bytes are missing")
end

local function measure()
  collectgarbage()
  collectgarbage()
  local status <close> = assert(io.open "/proc/self/status")
  return {
    heap = collectgarbage "count" // 1,
    resident = tonumber(status:read("a"):match "VmRSS:%s*(%d+)"),
    descriptors = sys.descriptor_count(),
    threads = sys.thread_count(),
    handles = #debug.handles(),
  }
end

ev.event_loop_start()
local began, early = ev.now(), nil
repeat
  round()
  early = early or ev.now() - began > SECONDS * 1000 / 5 and measure()
until ev.now() - began > SECONDS * 1000
local late = measure()

echo:close()
sink:close()
await(servers)
await(pool:close())
ev.run()

for name, amount in pairs(total) do
  print(("%-14s %d"):format(name, amount))
end
for name, figure in pairs(late) do
  print(("%-14s %d, then %d"):format(name, early[name], figure))
end

assert(late.descriptors == early.descriptors, "descriptors have leaked")
assert(late.threads == early.threads, "threads have leaked")
assert(late.handles == early.handles, "handles have leaked")
assert(late.heap < early.heap + 256, "Lua's heap has grown")
-- A sanitizer holds on to freed memory.
local sanitized = (os.getenv "EVLOOP_SANITIZE" or "") ~= ""
assert(sanitized or late.resident < early.resident + 16384, "resident memory has grown")
