-- A sender and a receiver in one loop move bytes over a TCP connection, with back-pressure.

local meter = require "support.meter"

local HOST, MEBIBYTES = "127.0.0.1", 2048
local CHUNK = ("x"):rep(65536)
local CHUNKS = (MEBIBYTES << 20) // #CHUNK

local workload = { unit = "µs a MiB" }

local received = 0

local function measure(run)
  local cost = meter.elapsed_ns(MEBIBYTES, run) / 1000
  assert(received == MEBIBYTES << 20, "wrong count of bytes")
  return cost
end

function workload.evloop()
  local ev, net = require "evloop", require "evloop.net"
  local await = ev.await

  local function send(host, port)
    local stream <close> = await(net.connect(host, port))
    for _ = 1, CHUNKS do
      await(stream:write(CHUNK))
    end
  end

  return measure(function()
    ev.run(function()
      local listener <close> = net.listen { host = HOST }
      ev.spawn(send, listener:address())
      local stream <close> = await(listener:accept())
      local bytes = await(stream:read())
      while bytes do
        received = received + #bytes
        bytes = await(stream:read())
      end
    end)
  end)
end

function workload.luv()
  local uv = require "luv"
  local listener, sender, receiver, left = uv.new_tcp(), uv.new_tcp(), uv.new_tcp(), CHUNKS

  local function send(err)
    assert(not err, err)
    while left > 0 do
      left = left - 1
      local sent = sender:try_write(CHUNK) or 0
      if sent < #CHUNK then
        return sender:write(CHUNK:sub(sent + 1), send)
      end
    end
    sender:close()
  end

  local function receive(_, bytes)
    if bytes then
      received = received + #bytes
    else
      receiver:close()
    end
  end

  return measure(function()
    assert(listener:bind(HOST, 0))
    listener:listen(1, function()
      listener:accept(receiver)
      listener:close()
      receiver:read_start(receive)
    end)
    sender:nodelay(true)
    sender:connect(HOST, listener:getsockname().port, send)
    uv.run()
  end)
end

return workload
