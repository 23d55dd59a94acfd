-- Streams, sockets and names.

local certificates = require "spec.support.certificates"
local ev = require "evloop"
local net = require "evloop.net"
local operating = require "support.operating"
local socket = require "evloop.socket"
local tls = require "evloop.tls"

local await, spawn = ev.await, ev.spawn
local connected, list, repeated = operating.connected, operating.list, operating.repeated

local LINE, KIB = ("x"):rep(39) .. "\n", ("x"):rep(1024)
local dir = certificates()
local SERVER = { server = true, certificate = dir / "server.pem", key = dir / "server.key" }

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

-- The line grows by a KiB between one attempt and the next.
local function retried(method, argument)
  return connected(function(count, near, far)
    for _ = 1, count do
      near:write(KIB)
      pcall(await, ev.timeout(far[method](far, argument), 0))
    end
    near:write "\r\n"
    await(far[method](far, argument))
  end)
end

local function relay_bulk(count, near, far)
  connected(function(_, destination, peer)
    local batch = KIB:rep(1000)
    for _ = 1, count // 1000 do
      near:write(batch)
    end
    local piping = far:pipe_to(destination, count * #KIB)
    for _ = 1, count // 1000 do
      await(peer:read_exactly(#batch))
    end
    await(piping)
  end)()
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

local function secure(near, far, resume)
  local client = { host = "localhost", ca_file = dir / "ca.pem", resume = resume }
  await(ev.await_all { tls.wrap(near, client), tls.wrap(far, SERVER) })
end

-- The client has its ticket once it has read.
local function handshakes(resume)
  return function(count)
    local listener <close> = net.listen()
    for index = 1, count do
      local near, far = await(net.connect(listener:address())), await(listener:accept())
      secure(near, far, resume)
      round_trips(1, near, far)
      assert(index == 1 or tls.info(near).resumed == resume)
      await(ev.await_all { near:close(), far:close() })
    end
  end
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

local function select_among(count)
  local sockets = list(count, function()
    local udp = socket.udp4()
    assert(udp:setsockname("127.0.0.1", 0))
    return udp
  end)
  socket.select(sockets, nil, 0)
  for _, udp in ipairs(sockets) do
    udp:close()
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
  { "read_line, retried on a growing line", 500, retried "read_line" },
  { "read_until, retried on a growing line", 500, retried("read_until", "\r\n") },
  { "read_line, one of many waiters", 2e3, connected(function(count, near)
    operating.crowd(count, near.read_line, near)
  end) },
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
  { "pipe_to, a KiB of many", 4e3, connected(relay_bulk) },
  { "pipe_to, one of many to a stream", 200, connected(function(count, near, far)
    local pipings = list(count, function() return far:pipe_to(far, #LINE) end)
    near:write(LINE:rep(count))
    await(near:read_exactly(count * #LINE))
    await(ev.await_all(pipings))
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
  { "TLS handshake, full", 10, handshakes(false) },
  { "TLS handshake, resumed", 10, handshakes(true) },
  { "tls.check", 500, repeated(function() tls.check(SERVER) end) },
  { "tls.info", 2e3, connected(function(count, near, far)
    secure(near, far)
    for _ = 1, count do tls.info(near) end
    await(ev.await_all { near:close(), far:close() })
  end) },
  { "evloop.socket round trip", 1e3, socket_round_trips },
  { "socket.select, a new socket", 50, select_among },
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
