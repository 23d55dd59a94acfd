-- Streams, sockets and names.

local certificates = require "spec.support.certificates"
local ev = require "evloop"
local net = require "evloop.net"
local operating = require "support.operating"
local socket = require "evloop.socket"
local tls = require "evloop.tls"

local await, spawn, repeated = ev.await, ev.spawn, operating.repeated

local LINE, KIB = ("x"):rep(39) .. "\n", ("x"):rep(1024)
local dir = certificates()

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

local function read_each(method, argument)
  return reading(LINE, function(count, stream)
    for _ = 1, count do
      await(stream[method](stream, argument))
    end
  end)
end

local function round_trips(count, near, far)
  spawn(function()
    for _ = 1, count do
      far:write(await(far:read()))
    end
  end)
  for _ = 1, count do
    near:write "x"
    await(near:read())
  end
end

local function secure(near, far)
  local server = { server = true, certificate = dir / "server.pem", key = dir / "server.key" }
  local client = { host = "localhost", ca_file = dir / "ca.pem" }
  await(ev.await_all { tls.wrap(near, client), tls.wrap(far, server) })
end

local function secure_round_trips(count, near, far)
  secure(near, far)
  round_trips(count, near, far)
  await(ev.await_all { near:close(), far:close() })
end

local function socket_round_trips(count)
  local server = assert(socket.bind("127.0.0.1", 0))
  local host, port = server:getsockname()
  local near = assert(socket.connect(host, port))
  local far = assert(server:accept())
  spawn(function()
    for _ = 1, count do
      far:send(far:receive(1))
    end
  end)
  for _ = 1, count do
    near:send "x"
    near:receive(1)
  end
  for _, each in ipairs { near, far, server } do
    each:close()
  end
end

-- stylua: ignore
return {
  close = function() local _ <close> = dir end,
  { "lines", 1e5, reading(LINE, function(_, stream)
    for _ in stream:lines() do end -- luacheck: ignore 542
  end) },
  { "read_line", 1e5, read_each "read_line" },
  { "read_until", 1e5, read_each("read_until", "x\n") },
  { "read_exactly", 1e5, read_each("read_exactly", #LINE) },
  { "read_all, a KiB", 4e3, reading(KIB, function(_, stream) await(stream:read_all()) end) },
  { "write, 40 bytes", 1e4, connected(function(count, near, far)
    local all = spawn(await, far:read_exactly(count * #LINE))
    for _ = 1, count do await(near:write(LINE)) end
    await(all)
  end) },
  { "pipe_to, 40 bytes", 1e4, connected(function(count, near, far)
    for _ = 1, count do
      near:write(LINE)
      await(far:pipe_to(far, #LINE))
      await(near:read_exactly(#LINE))
    end
  end) },
  { "bytes_written", 1e5, connected(function(count, near)
    for _ = 1, count do near:bytes_written() end
  end) },
  { "connect, accept, close", 200, function(count)
    local listener <close> = net.listen()
    for _ = 1, count do
      local _ <close> = await(net.connect(listener:address()))
      local _ <close> = await(listener:accept())
    end
  end },
  { "TCP round trip", 1e3, connected(round_trips) },
  { "Unix round trip", 1e3, function(count)
    local listener <close> = net.listen { path = dir / "socket" }
    local near <close> = await(net.connect { path = dir / "socket" })
    local far <close> = await(listener:accept())
    round_trips(count, near, far)
  end },
  { "TLS round trip", 2e3, connected(secure_round_trips) },
  { "tls.info", 2e3, connected(function(count, near, far)
    secure(near, far)
    for _ = 1, count do tls.info(near) end
    await(ev.await_all { near:close(), far:close() })
  end) },
  { "evloop.socket round trip", 1e3, socket_round_trips },
  { "UDP datagram", 2e3, function(count)
    local udp <close> = net.udp()
    local host, port = udp:address()
    for _ = 1, count do
      udp:send("x", host, port)
      await(udp:receive())
    end
  end },
  { "net.resolve", 200, repeated(function() await(net.resolve "localhost") end) },
  { "net.reverse", 200, repeated(function() await(net.reverse "127.0.0.1") end) },
  { "listen with options, close", 500, repeated(function()
    net.listen({ backlog = 16, keepalive = 60000 }):close()
  end) },
  { "from_fd, close", 500, repeated(function()
    local donor = socket.udp4()
    assert(donor:setsockname("127.0.0.1", 0))
    local fd = donor:getfd()
    donor:setfd(-1)
    net.from_fd(fd):close()
  end) },
  { "fd", 1e5, connected(function(count, near)
    for _ = 1, count do near:fd() end
  end) },
  { "join, leave", 500, function(count)
    local udp <close> = net.udp()
    for _ = 1, count do
      udp:join("239.255.0.1", "127.0.0.1")
      udp:leave("239.255.0.1", "127.0.0.1")
    end
  end },
  { "writable", 2e3, function(count)
    local pipe <close> = assert(io.popen("cat", "w"))
    for _ = 1, count do await(ev.writable(pipe)) end
  end },
}
