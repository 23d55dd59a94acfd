-- Times each public operation through each way of calling it, and at ten times the size:
-- lua bench/operations.lua [--record | NAME...]

local folder = arg[0]:match "^(.*)/" or "."
package.path = folder .. "/?.lua;" .. package.path

local ev = require "evloop"
local fs = require "evloop.fs"
local net = require "evloop.net"
local process = require "evloop.process"
local sync = require "evloop.sync"
local worker = require "evloop.worker"

local await, spawn, sleep, promise = ev.await, ev.spawn, ev.sleep, ev.promise

local function same(...)
  return ...
end

local function wait_once(value)
  await(sleep(0))
  return value
end

local function list(count, make)
  local items = {}
  for index = 1, count do
    items[index] = make(index)
  end
  return items
end

-- An operation does `count` units of work. These repeat one step that many times.
local function repeated(step)
  return function(count)
    for index = 1, count do
      step(index)
    end
  end
end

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

local function connected(use)
  return function(count)
    local listener <close> = net.listen()
    local near <close> = await(net.connect(listener:address()))
    local far <close> = await(listener:accept())
    use(count, near, far)
  end
end

-- The input is queued as one string many times over, so that making it is not what is timed.
local function reading(piece, read)
  local batch = piece:rep(1000)
  return connected(function(count, near, far)
    for _ = 1, count // 1000 do
      near:write(batch)
    end
    near:shutdown()
    read(count, far)
  end)
end

local LINE = ("x"):rep(39) .. "\n"
local file = os.tmpname()
local pool = worker.pool(1)

-- stylua: ignore
local OPERATIONS = {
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
  { "sleep(0)", 1e5, repeated(function() await(sleep(0)) end) },
  { "next", 1e4, function(count)
    local chain = sleep(0)
    for _ = 1, count do chain = chain:next(same) end
    await(chain)
  end },
  { "timeout, unused", 5e4, repeated(function() await(ev.timeout(sleep(0), 1e4)) end) },
  { "race of two", 5e4, repeated(function() await(ev.race { sleep(0), sleep(1e4) }) end) },
  { "await_all, an input", 2e4, over_pending(ev.await_all) },
  { "await_all_settled, an input", 1e4, over_pending(ev.await_all_settled) },
  { "shield", 1e5, repeated(function() ev.shield(same) end) },
  { "generator, a value", 1e5, function(count)
    for _ in ev.coroutine.wrap(repeated(coroutine.yield)), count do end -- luacheck: ignore 542
  end },
  { "group, a child", 1e4, function(count)
    await(ev.group(function(g) for n = 1, count do g:spawn(wait_once, n) end end))
  end },
  { "map, an item", 2e4, function(count)
    await(ev.map(list(count, same), wait_once, { limit = 16 }))
  end },
  { "channel, queued message", 5e4, function(count)
    local channel = sync.channel()
    for n = 1, count do channel:send(n) end
    for _ = 1, count do await(channel:receive()) end
  end },
  { "channel, hand-over", 5e4, function(count)
    local channel = sync.channel(0)
    spawn(repeated(function(n) await(channel:send(n)) end), count)
    for _ = 1, count do await(channel:receive()) end
  end },
  { "mutex", 5e4, function(count)
    local mutex = sync.mutex()
    for _ = 1, count do local _ <close> = await(mutex:acquire()) end
  end },
  { "lines", 1e5, reading(LINE, function(_, stream)
    for _ in stream:lines() do end -- luacheck: ignore 542
  end) },
  { "read_line", 1e5, reading(LINE, function(count, stream)
    for _ = 1, count do await(stream:read_line()) end
  end) },
  { "read_all, a KiB", 4e3, reading(("x"):rep(1024), function(_, stream)
    await(stream:read_all())
  end) },
  { "write, 40 bytes", 1e4, connected(function(count, near, far)
    local all = spawn(await, far:read_exactly(count * #LINE))
    for _ = 1, count do await(near:write(LINE)) end
    await(all)
  end) },
  { "TCP round trip", 1e3, connected(function(count, near, far)
    spawn(repeated(function() far:write(await(far:read())) end), count)
    for _ = 1, count do
      near:write "x"
      await(near:read())
    end
  end) },
  { "UDP datagram", 2e3, function(count)
    local socket <close> = net.udp()
    local host, port = socket:address()
    for _ = 1, count do
      socket:send("x", host, port)
      await(socket:receive())
    end
  end },
  { "fs.stat", 1e3, repeated(function() await(fs.stat(file)) end) },
  { "process.run", 20, repeated(function() await(process.run { "true" }) end) },
  { "job on the loop", 1e4, repeated(function(n) await(worker.current():work(same, n)) end) },
  { "job on a thread", 2e3, repeated(function(n) await(pool:work(same, n)) end) },
  { "worker.channel, a message", 2e4, function(count)
    local channel = worker.channel(1000)
    pool:work(function() for n = 1, count do await(channel:send(n)) end end)
    for _ = 1, count do await(channel:receive()) end
  end },
}

local function in_task(operation, count)
  await(spawn(operation, count))
end

local function in_main(operation, count)
  operation(count)
end

-- The best of three, in nanoseconds a unit.
local function cost(way, operation, count)
  local best = math.huge
  for _ = 1, 3 do
    collectgarbage()
    local began = ev.now()
    way(operation, count)
    best = math.min(best, (ev.now() - began) * 1e6 / count)
  end
  return best
end

local chosen = {}
for _, name in ipairs(arg) do
  chosen[name] = true
end

local rows = {}

local function add_row(row)
  rows[#rows + 1] = row
  print(row)
end

add_row(
  "| Operation, ns | Task | Main code | Task, thread on | Main code, thread on "
    .. "| Ten times as many |"
)
add_row "|---|--:|--:|--:|--:|--:|"
for _, entry in ipairs(OPERATIONS) do
  local name, count, operation = entry[1], math.tointeger(entry[2]), entry[3]
  if #arg == 0 or chosen["--record"] or chosen[name] then
    local task, main = cost(in_task, operation, count), cost(in_main, operation, count)
    local larger = cost(in_task, operation, count * 10)
    ev.event_loop_start()
    local task_on, main_on = cost(in_task, operation, count), cost(in_main, operation, count)
    ev.event_loop_stop()
    local row = "| %s | %.0f | %.0f | %.0f | %.0f | %.0f |"
    add_row(row:format(name, task, main, task_on, main_on, larger))
  end
end
if chosen["--record"] then
  local page = folder .. "/../docs/performance.md"
  require("support.report").replace_table(page, table.concat(rows, "\n"))
end

os.remove(file)
await(pool:close())
