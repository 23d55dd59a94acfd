-- Calls to make on LuaSocket and on evloop.socket. A scene takes the module, its socket.unix, and a
-- function that notes values; `scenes.play` gives what was noted.
local scenes = {}

local function pair(socket, own)
  local server = own(socket.bind("127.0.0.1", 0))
  local host, port = server:getsockname()
  local client = own(socket.connect(host, port))
  return client, own(server:accept()), server
end

local function holding(socket, own, text)
  local client, peer = pair(socket, own)
  peer:send(text)
  peer:close()
  return client
end

local function role(object)
  return tostring(object):match "^[^:]*"
end

local list = {}
scenes.list = list

function list.patterns_and_prefixes(socket, note, own)
  local client = holding(socket, own, "one\r\nt\rwo\n\nthree4567\nthe rest\r\n")
  note(client:receive())
  note(client:dirty())
  note(client:receive("*l", "and "))
  note(client:receive "*line")
  note(client:receive(5))
  note(client:receive(4, "ab"))
  note(client:receive(2, "longer"))
  note(client:receive "2")
  note(client:receive(0))
  note(client:receive("*a", ">"))
  note(client:dirty())
  note(client:receive("*a", ">"))
  note(client:receive())
  note((client:getstats()))
end

function list.input_that_ends_too_soon(socket, note, own)
  note(holding(socket, own, "no\r end"):receive("*l", ">"))
  note(holding(socket, own, "abc"):receive(9, ">"))
  note(holding(socket, own, ""):receive "*a")
end

function list.seeded_reads_of_a_long_input(socket, note, own)
  local seed = 7
  local function random(most)
    seed = (seed * 1103515245 + 12345) % (1 << 31)
    return (seed >> 8) % most + 1
  end
  local client, peer = pair(socket, own)
  client:settimeout(0)
  for _ = 1, 60 do
    local text = ("x"):rep(random(3000)):gsub(".", function()
      return ("ab\0\r\n"):sub(random(6)):sub(1, 1)
    end)
    peer:send(text)
    socket.select({ client }, nil, 10)
    repeat
      local data, err, partial = client:receive(({ "*l", "*l", "*l", random(90) })[random(4)], "p")
      note(data, err, partial)
    until err
  end
end

function list.timeouts(socket, note, own)
  local client, peer, server = pair(socket, own)
  note(client:gettimeout())
  for _, mode in ipairs { "b", "t" } do
    for _, pattern in ipairs { "*l", "*a", 100 } do
      peer:send "part"
      socket.select({ client }, nil, 10)
      note(client:settimeout(0.01, mode))
      note(client:receive(pattern, ">"))
    end
    note(client:gettimeout())
    client:settimeout(nil, mode)
  end
  server:settimeout(0)
  note(server:accept())
end

function list.send_ranges(socket, note, own)
  local client, peer = pair(socket, own)
  for _, range in ipairs { {}, { 3 }, { 2, 4 }, { -3 }, { 1, -2 }, { -99, 99 }, { 5, 2 }, { 9 } } do
    note(client:send("abcdef", table.unpack(range)))
  end
  note(client:send "")
  note(client:send(12))
  note(select(2, client:getstats()) + 0, client:setstats(1, 2, 3))
  note(client:shutdown "send")
  note(client:send "late")
  note(peer:receive "*a")
  note(peer:shutdown "receive")
end

function list.a_send_that_times_out(socket, note, own)
  local client, peer = pair(socket, own)
  local flood, received = ("0123456789"):rep(2000000), {}
  client:settimeout(0.02)
  peer:settimeout(0)
  local last, err, done = client:send(flood)
  note(last, err, done > 0 and done < #flood)
  while not last do
    received[#received + 1] = select(3, peer:receive "*a")
    last, err, done = client:send(flood, done + 1)
  end
  note(last, err)
  client:close()
  peer:settimeout(30)
  note(peer:receive("*a", table.concat(received)) == flood)
end

function list.closed_and_reset(socket, note, own)
  local client, peer, server = pair(socket, own)
  note(peer:setoption("linger", { on = true, timeout = 0 }))
  note(peer:close())
  note(client:receive "*a")
  note(client:send "x")
  note(client:close(), client:close(), client:getfd())
  note(client:receive())
  note(client:send "x")
  local host, port = server:getsockname()
  server:close()
  note(server:accept())
  note(socket.connect(host, port))
  note(own(socket.tcp4()):connect(host, port))
end

function list.roles_and_addresses(socket, note, own)
  local server = own(socket.tcp())
  note(role(server), server:getfd())
  note(server:bind("127.0.0.1", 0))
  note(server:listen(4))
  local host, port, family = server:getsockname()
  note(role(server), host, tonumber(port) > 0, family, server:getfamily())
  note(socket.bind(host, port))
  local client = own(socket.connect("localhost", tostring(port), "127.0.0.1", 0))
  local peer = own(server:accept())
  note(role(client), role(peer), select(2, client:getpeername()) == tonumber(port))
  note(select(2, peer:getpeername()) == tonumber((select(2, client:getsockname()))))
  note(peer:connect(host, port))
  note(socket.connect(host, "no-such-service"))
end

local function dead_port(socket)
  local server = socket.bind("127.0.0.1", 0)
  local _, port = server:getsockname()
  server:close()
  return port
end

function list.a_connect_that_does_not_wait(socket, note, own)
  local server = own(socket.bind("127.0.0.1", 0))
  for _, port in ipairs { select(2, server:getsockname()), (dead_port(socket)) } do
    for _, make in ipairs { socket.tcp, socket.tcp4 } do
      for _, call in ipairs {
        { "connect", "127.0.0.1", port },
        { "getoption", "error" },
        { "send", "x" },
        { "receive" },
      } do
        local client = own(make())
        client:settimeout(0)
        note(client:connect("127.0.0.1", port))
        local fd = client:getfd()
        note(#select(2, socket.select(nil, { socket.sink("keep-open", client) }, 10)))
        note(#socket.select({ client }, nil, 0), role(client), fd >= 0, client:getfd() == fd)
        for _ = 1, 2 do
          note(call[1], client[call[1]](client, table.unpack(call, 2)))
        end
        note((client:getpeername()))
      end
    end
  end
end

function list.a_connect_that_stays_under_way(socket, note, own)
  local host, port = own(socket.bind("127.0.0.1", 0, 0)):getsockname()
  for _ = 1, 20 do
    local client = own(socket.tcp())
    client:settimeout(0)
    client:connect(host, port)
    if select(3, socket.select(nil, { client }, 0.05)) then
      note(client:connect(host, port))
      note(client:getoption "error")
      note(client:send "x")
      note(client:receive())
      note(client:getpeername())
      return
    end
  end
end

function list.a_connect_after_a_refusal_or_a_close(socket, note, own)
  local server, client = own(socket.bind("127.0.0.1", 0)), own(socket.tcp())
  local host, port = server:getsockname()
  note(client:connect(host, dead_port(socket)))
  note(client:getoption "error")
  note(client:receive())
  for _ = 1, 2 do
    note(client:connect(host, port), client:send "again\n", client:close())
    note(own(server:accept()):receive())
  end
end

function list.calls_on_closed_sockets(socket, note, own, unix)
  local host, port = own(socket.bind("127.0.0.1", 0)):getsockname()
  local path = os.tmpname()
  os.remove(path)
  local function check(make, ...)
    for _, call in ipairs {
      { "close" },
      { "dirty" },
      { "getfd" },
      { "getsockname" },
      { "setoption", "reuseaddr", true },
      { "settimeout", 1 },
      ...,
    } do
      local object = own(make())
      object:close()
      note(call[1], object[call[1]](object, table.unpack(call, 2)))
      note(role(object), object:getfd() >= 0)
    end
  end
  local bind, connect = { "setsockname", host, 0 }, { "setpeername", host, port }
  local peer, failure, send = { "getpeername" }, { "getoption", "error" }, { "send", "x" }
  check(socket.tcp, bind, connect, peer, failure, { "listen" })
  check(socket.tcp4, bind, connect, peer, failure, { "listen" })
  check(function()
    return socket.connect(host, port)
  end, connect, peer, failure, send, { "receive" }, { "receive", 0 }, { "shutdown" })
  check(function()
    return socket.bind(host, 0)
  end, connect, { "accept" })
  check(socket.udp, bind, connect, failure, { "sendto", "x", host, port })
  check(socket.udp4, bind, connect, failure, { "sendto", "x", host, port })
  check(function()
    local udp = socket.udp()
    udp:setpeername(host, port)
    return udp
  end, connect, peer, send)
  check(unix.stream, { "bind", path }, { "connect", path }, { "listen" })
  check(unix.dgram, { "bind", path }, { "connect", path }, { "sendto", "x", path })
end

function list.setfd(socket, note, own)
  local function move(from, to)
    local fd = from:getfd()
    to:close()
    note(to:setfd(fd))
    note(from:setfd(-1))
    note(from:getfd(), from:close(), to:getfd() == fd, role(to), (to:getsockname()))
    return to
  end
  local client, peer, server = pair(socket, own)
  local host, port = server:getsockname()
  client:send "before\n"
  local master = move(client, own(socket.tcp4()))
  note(client:send "x")
  note(master:connect(host, port))
  note(role(master), master:send "as a master\n")
  peer:send "back\n"
  note(#socket.select({ master }, nil, 10))
  note(move(master, client):send "as a client\n")
  note(client:receive(), client:close())
  note(peer:receive "*a")

  local heir = move(server, own(socket.tcp()))
  note(heir:listen(), own(socket.connect(host, port)):send "inherited\n")
  note(own(heir:accept()):receive())

  local udp = own(socket.udp())
  udp:setsockname(host, 0)
  udp = move(udp, own(socket.udp()))
  own(socket.udp()):sendto("datagram", host, (select(2, udp:getsockname())))
  note(udp:receive())
end

function list.options(socket, note, own)
  local tcp, udp = own(socket.tcp4()), own(socket.udp4())
  for _, on in ipairs { true, false } do
    for _, name in ipairs { "keepalive", "reuseaddr", "reuseport", "tcp-nodelay" } do
      note(tcp:setoption(name, on), tcp:getoption(name))
    end
    note(tcp:setoption("linger", { on = on, timeout = 0 }), tcp:getoption "linger")
    note(udp:setoption("broadcast", on), udp:getoption "broadcast")
  end
  note(tcp:setoption("recv-buffer-size", 8192), tcp:getoption "recv-buffer-size")
  note(udp:setoption("ip-multicast-if", "127.0.0.1"), udp:getoption "ip-multicast-if")
  note(own(socket.tcp()):setoption("keepalive", true))
end

function list.misuse(socket, note, own)
  local client, _, server = pair(socket, own)
  for _, call in ipairs {
    { client, "receive", "*x" },
    { client, "receive", -1 },
    { client, "send" },
    { client, "settimeout", 1, "x" },
    { client, "settimeout", {} },
    { client, "setoption", "nonsense", true },
    { client, "setoption", "keepalive", 1 },
    { client, "shutdown", "sideways" },
    { client, "accept" },
    { server, "send", "x" },
    { own(socket.udp()), "send", "x" },
  } do
    note(call[2], (pcall(call[1][call[2]], call[1], table.unpack(call, 3))))
  end
end

function list.select(socket, note, own)
  local client, peer, server = pair(socket, own)
  local source = socket.source("until-closed", client)
  local names = { [client] = "client", [peer] = "peer", [server] = "server", [source] = "source" }
  local function check(...)
    local readable, writable, err = socket.select(...)
    for _, ready in ipairs { readable, writable } do
      note(#ready, names[ready[1]], ready[ready[1]])
    end
    note(err)
  end
  check({ client, server }, nil, 0.01)
  check({ client }, { peer }, 10)
  peer:send "one\ntwo\n"
  check({ server, client }, {}, 10)
  note(client:receive())
  check({ source }, nil, 0)
  note(client:receive())
  own(socket.connect(server:getsockname(), (select(2, server:getsockname()))))
  check({ client, server }, nil)
  peer:close()
  check({ peer, source }, nil, 10)
  check(nil, nil, 0)
end

function list.udp(socket, note, own)
  local server, client = own(socket.udp()), own(socket.udp())
  note(server:setsockname("127.0.0.1", 0))
  local host, port, family = server:getsockname()
  note(host, family, role(client), client:sendto("ping", host, port))
  note(#socket.select({ server, client }, nil, 10))
  local data, from, from_port = server:receivefrom()
  note(data, from, server:sendto("a long pong", from, from_port))
  note(client:receive(6))
  note(client:setpeername(host, port), role(client), client:send "")
  note(server:receive())
  note(client:send(("x"):rep(9000)), #server:receive())
  note(client:send(("x"):rep(70000)))
  server:settimeout(0.01)
  note(server:receivefrom())
  server:close()
  client:send "anybody?"
  note(client:receive())
  note(client:setpeername "*", role(client))
end

function list.unix(socket, note, own, unix)
  local path, server, client = os.tmpname(), own(unix.stream()), own(unix())
  os.remove(path)
  note(own(unix()):connect(path))
  note(server:bind(path), server:listen(), server:getsockname() == path)
  note(client:connect(path), client:send "hello\n")
  note(#socket.select({ server }, nil, 10), own(server:accept()):receive())
  note(own(unix()):bind(path))
  os.remove(path)
  local receiver = own(unix.dgram())
  note(receiver:bind(path), own(unix.dgram()):sendto("datagram", path))
  note(receiver:receive())
  os.remove(path)
end

function list.a_unix_connect_that_does_not_wait(socket, note, own, unix)
  local path, server, client = os.tmpname(), own(unix()), own(unix())
  os.remove(path)
  note(server:bind(path), server:listen(), client:settimeout(0))
  note(client:connect(path))
  note(role(client), #select(2, socket.select(nil, { client }, 10)))
  os.remove(path)
  local late = own(unix())
  note(late:connect(path))
  note(role(late))
end

function list.sources_and_sinks(socket, note, own)
  local ltn12 = require "ltn12"
  local client, peer = pair(socket, own)
  local text, head, tail = ("0123456789"):rep(1000), {}, {}
  note(ltn12.pump.all(ltn12.source.string(text), socket.sink("close-when-done", peer)))
  note(ltn12.pump.all(socket.source("by-length", client, 3000), (ltn12.sink.table(head))))
  note(ltn12.pump.all(socket.source("until-closed", client), (ltn12.sink.table(tail))))
  note(head, tail)
end

function list.exceptions(socket, note)
  local try = socket.newtry(function()
    note "finalised"
  end)
  note(socket.protect(try)(1, nil, 3))
  note(socket.protect(try)(nil, "why"))
  note(socket.protect(socket.try)(false, { "a table" }))
  note(pcall(socket.protect(error), "not from try", 0))
  note(pcall(socket.protect(error), { "nor this" }))
  note(socket.skip(2, "a", "b", "c", nil))
end

function list.names_and_time(socket, note)
  note(socket.dns.gethostname())
  note((socket.dns.toip "localhost"))
  note((socket.dns.tohostname "127.0.0.1"))
  note(socket.dns.getaddrinfo "localhost")
  note(socket.dns.getaddrinfo "127.0.0.1")
  note(socket.dns.getnameinfo("127.0.0.1", "80"))
  local before = socket.gettime()
  note(socket.sleep(0.02))
  note(socket.gettime() - before >= 0.019, math.abs(before - os.time()) < 60)
end

function scenes.play(scene, socket, unix)
  local notes, owned = {}, {}
  local function note(...)
    notes[#notes + 1] = table.pack(...)
  end
  local function own(object, err)
    owned[#owned + 1] = assert(object, err)
    return object
  end
  scene(socket, note, own, unix)
  for _, object in ipairs(owned) do
    object:close()
  end
  return notes
end

return scenes
