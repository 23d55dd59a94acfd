-- An HTTP server on loopback that uses every core: lua every_core.lua [PORT [THREADS]]
-- Each thread has a listener of its own on the one port, and Linux spreads the connections over
-- them. SIGTERM or Ctrl-C ends it.
local ev = require "evloop"
local net = require "evloop.net"
local signal = require "evloop.signal"
local worker = require "evloop.worker"
local await = ev.await

local port, threads = tonumber(arg[1] or 8080), arg[2] and tonumber(arg[2])
if not port or arg[2] and not threads then
  io.stderr:write("usage: every_core.lua [PORT [THREADS]]\n")
  os.exit(2)
end

local listening = worker.channel(1)

-- This job lasts as long as the server, so each one has a thread to itself.
local function serve(number, shared_port)
  local body = ("hello from thread %d\n"):format(number)
  local response = ("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body)
  local listener = net.listen { port = shared_port, reuse_port = true }
  local serving = listener:serve(function(stream)
    while await(stream:read_until "\r\n\r\n") do
      await(stream:write(response))
    end
  end)
  await(listening:send(select(2, listener:address())))
  await(serving)
end

local stop <close> = signal.watch "TERM"
local interrupt <close> = signal.watch "INT"
local pool <close> = worker.pool(threads)

-- With port 0 the first listener picks a free one, and the others join it there.
---@type (evloop.Promise|evloop.Job)[]
local endings = { stop:receive(), interrupt:receive() }
for number = 1, pool.size do
  local job = pool:work(serve, number, port)
  endings[#endings + 1] = job
  port = await(ev.race { listening:receive(), job })
end
io.stderr:write(("listening on 127.0.0.1:%d with %d threads\n"):format(port, pool.size))

await(ev.race(endings))
await(pool:kill())
