-- evloop's idioms in docs/migrating.md, word for word. `dir` is a folder with the file "note" and
-- the certificates of spec.support.certificates.
local ev = require "evloop"
local fs = require "evloop.fs"
local net = require "evloop.net"
local process = require "evloop.process"
local signal = require "evloop.signal"
local sync = require "evloop.sync"
local tls = require "evloop.tls"
local worker = require "evloop.worker"
local await = ev.await

local function code_of(...)
  return select(2, pcall(...)).code
end

local function tasks()
  local ms, start, calls = 2, ev.now(), 0
  local function fn()
    calls = calls + 1
    await(ev.sleep(ms))
    return 42
  end
  local task = ev.spawn(fn)
  assert(calls == 1)
  assert(await(task) == 42 and ev.now() - start >= ms)

  task = ev.spawn(coroutine.yield)
  ev.step()
  assert(task:state() == "fulfilled")

  task = ev.spawn(fn)
  task:cancel()
  assert(code_of(await, task) == "cancelled")

  local ticker = ev.every(ms, fn)
  while calls < 5 do
    await(ev.sleep(ms))
  end
  ticker:cancel()

  local p = ev.promise()
  assert(code_of(await, ev.timeout(p, ms)) == "timeout")
  local a, b = p, ev.sleep(ms)
  assert(await(ev.first { a, b }) == 2)
  task = ev.spawn(function()
    await(p)
    return "woken"
  end)
  p:resolve()
  assert(await(task) == "woken")

  local channel = sync.channel()
  channel:send "message"
  assert(await(channel:receive()) == "message")
  local lock = sync.mutex()
  local _ <close> = await(lock:acquire())
  assert(code_of(await, ev.timeout(lock:acquire(), ms)) == "timeout")
end

local function errors()
  local failure
  local function fn(err)
    failure = err
  end
  ev.on_error(fn)
  ev.spawn(error, "failed", 0)
  ev.run()
  assert(failure == "failed")
  ev.on_error(nil)
end

local function sockets(dir)
  local host, port, data = "127.0.0.1", 0, "line\nabc"
  local listener = net.listen { host = host, port = port }
  local function fn(s)
    local options =
      { server = true, certificate = dir .. "/server.pem", key = dir .. "/server.key" }
    await(tls.wrap(s, options))
    assert(await(s:read_line()) == "line")
    local n = 2
    assert(await(s:read_exactly(n)) == "ab")
    assert(await(s:read()) == "c")
    s:write "done\n"
  end
  local serving = listener:serve(fn)

  host, port = listener:address()
  local s <close> = await(net.connect(host, port))
  await(tls.wrap(s, { host = host, ca_file = dir .. "/ca.pem" }))
  await(s:write(data))
  assert(await(s:read_line()) == "done")
  listener:close()
  await(serving)

  local name = "localhost"
  local address = await(net.resolve(name))[1]
  assert(address == "127.0.0.1" or address == "::1")

  local fd <close> = assert(io.popen "echo ready")
  await(ev.readable(fd))
  assert(fd:read "l" == "ready")
end

local function system(dir)
  local path = dir .. "/note"
  assert(await(fs.read_file(path)) == "text")

  local watcher <close> = fs.watch(dir)
  assert(os.remove(path))
  assert(await(watcher:receive()).name == "note")

  local program = "false"
  assert(await(process.run { program }).code == 1)

  local function fn()
    return 42
  end
  local pool <close> = worker.pool()
  assert(await(pool:work(fn)) == 42)
end

local function signals()
  local terminated = signal.wait "TERM"
  await(process.run { "sh", "-c", "kill -TERM $PPID" })
  assert(await(terminated) == "TERM")
end

return function(dir)
  tasks()
  errors()
  sockets(dir)
  system(dir)
  signals()
end
