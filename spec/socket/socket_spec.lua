-- What evloop.socket has that LuaSocket has not: waiting beside other tasks, and cancellation.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local socket = require "evloop.socket"
local sockets = require "spec.support.sockets"
local unix = require "evloop.internal.socket.unix"
local await, own = ev.await, sockets.own

local function pair()
  local server = own(assert(socket.bind("127.0.0.1", 0)))
  local host, port = server:getsockname()
  return own(assert(socket.connect(host, port))), own(assert(server:accept())), server
end

local function cancel(fn, ...)
  local task = ev.spawn(fn, ...)
  await(ev.sleep(20))
  assert.is_true(task:cancel())
  assert.equal("cancelled", sockets.code_of(task))
end

describe("a socket's method", function()
  it("refuses anything but its own kind of socket, at the caller's line", function()
    local tcp <close>, udp = socket.tcp(), socket.udp()
    for _, wrong in ipairs { 1, "text", {}, udp } do
      local _, err = pcall(function()
        tcp.close(wrong)
      end)
      assert.matches("socket_spec.lua:%d+: calling 'close' on bad self", err)
    end
  end)

  it("refuses a bad address by its position, at the caller's line", function()
    local tcp <close>, udp = socket.tcp(), socket.udp()
    for _, call in ipairs {
      { "#1 to 'bind'", tcp.bind, tcp },
      { "#2 to 'connect'", tcp.connect, tcp, "127.0.0.1" },
      { "#2 to 'setsockname'", udp.setsockname, udp, "127.0.0.1" },
      { "#1 to 'setpeername'", udp.setpeername, udp },
      { "#3 to 'sendto'", udp.sendto, udp, "data", "127.0.0.1" },
      { "#2 to 'connect'", socket.connect, "127.0.0.1" },
      { "#3 to 'connect'", socket.connect, "127.0.0.1", 1, true },
      { "#2 to 'bind'", socket.bind, "127.0.0.1" },
      { "#3 to 'bind'", socket.bind, "127.0.0.1", 0, "many" },
    } do
      local _, err = pcall(function()
        call[2](table.unpack(call, 3))
      end)
      assert.matches("socket_spec.lua:%d+: bad argument " .. call[1], err)
    end
  end)
end)

describe("evloop.socket", function()
  for name, ending in pairs {
    ["a refused connect"] = "server:close() socket.connect(host, port)",
    ["a refused connect to a name"] = "server:close() socket.connect('localhost', port)",
    ["a connect to a name"] = "socket.connect('localhost', port):close()",
    ["an early close"] = "local c = socket.tcp() c:settimeout(0) c:connect(host, port) c:close()",
    ["a shutdown"] = "local c = socket.connect(host, port) c:shutdown() c:close()",
  } do
    it("leaves no task behind after " .. name, function()
      local start = [[
        local socket = require "evloop.socket"
        local server = socket.bind("127.0.0.1", 0)
        local host, port = server:getsockname()
      ]]
      assert.same({ 0, "", "" }, { helpers.run_lua(start .. ending) })
    end)
  end

  it("does not take a user's socket.lua for LuaSocket's", function()
    local dir <close> = require "spec.support.folder"()
    dir:put("socket.lua", 'print "mine"')
    local source = 'package.path = %q .. package.path require "evloop.socket"'
    assert.same({ 0, "", "" }, { helpers.run_lua(source:format(dir / "?.lua;")) })
  end)
end)

sockets.each_mode(function()
  describe("a cancelled call", function()
    it("closes the socket that it receives on, and passes through protect", function()
      local client, peer = pair()
      local went_on = false
      cancel(function()
        socket.protect(client.receive)(client)
        went_on = true
      end)
      assert.is_false(went_on)
      assert.same({ nil, "closed", "" }, { peer:receive() })
      assert.equal(-1, client:getfd())
    end)

    -- Wine loses a reset that comes behind unread bytes.
    it("closes the socket that it sends on #unix", function()
      local client, peer = pair()
      cancel(client.send, client, sockets.FLOOD)
      assert.equal(-1, client:getfd())
      local all, err, part = peer:receive "*a"
      assert.same({ nil, "closed" }, { all, err })
      assert.is_true(#part < #sockets.FLOOD)
    end)

    it("closes a server, or a UDP socket", function()
      local _, _, server = pair()
      local host, port = server:getsockname()
      cancel(server.accept, server)
      assert.same({ nil, "connection refused" }, { socket.connect(host, port) })
      local udp = own(socket.udp())
      udp:setsockname("127.0.0.1", 0)
      cancel(udp.receive, udp)
      assert.same({ nil, "closed" }, { udp:receive() })
    end)

    it("gives up connecting, as a time-out does", function()
      local server = own(socket.bind("127.0.0.1", 0, 0))
      local host, port = server:getsockname()
      local ok, err
      for _ = 1, 20 do
        local client = own(socket.tcp())
        client:settimeout(0.05)
        ok, err = client:connect(host, port)
        if not ok then
          break
        end
      end
      assert.equal("timeout", err)
      local streams = #sockets.listed "tcp"
      cancel(socket.connect, host, port)
      assert.equal(streams, #sockets.listed "tcp")
    end)

    it("leaves the sockets of a select as they are", function()
      local client, peer = pair()
      cancel(socket.select, { client })
      peer:send "still here\n"
      assert.equal("still here", client:receive())
    end)
  end)

  describe("a call that waits", function()
    it("says closed when another task closes its socket", function()
      local client, _, server = pair()
      local receiving, accepting = ev.spawn(client.receive, client), ev.spawn(server.accept, server)
      client:close()
      server:close()
      assert.same({ nil, "closed", "" }, { await(receiving) })
      assert.same({ nil, "closed" }, { await(accepting) })
    end)

    it("goes on when another task closes a socket of its select", function()
      local client, peer = pair()
      local selecting = ev.spawn(socket.select, { client, peer }, nil, 30)
      await(ev.sleep(5))
      client:close()
      assert.equal(peer, await(selecting)[1])
    end)

    it("lets others run, even with a time-out of 0", function()
      local client, peer = pair()
      client:settimeout(0)
      local polling = ev.spawn(function()
        repeat
          socket.select({ client }, nil, 0)
        until client:receive(1)
        repeat
          local byte = client:receive(1)
        until byte
        return "done"
      end)
      for _ = 1, 2 do
        socket.sleep(0.01)
        peer:send "x"
      end
      assert.equal("done", await(polling))
    end)

    it("limits each wait in mode b, and the whole call in mode t", function()
      local client, peer = pair()
      local dripping = ev.every(20, function()
        peer:send "."
      end)
      client:settimeout(1)
      assert.equal(("."):rep(60), client:receive(60))
      client:settimeout(0.1, "t")
      local start = ev.now()
      assert.equal("timeout", select(2, client:receive()))
      assert.is_true(ev.now() - start >= 100)
      dripping:cancel()
      pcall(await, dripping)
    end)

    it("sends and receives on one socket at the same time", function()
      local client, peer = pair()
      local size = 8 << 20
      local sending = ev.spawn(client.send, client, sockets.FLOOD, 1, size)
      local receiving = ev.spawn(client.receive, client, size)
      for _ = 1, size // 4096 do
        peer:send(peer:receive(4096))
      end
      assert.equal(size, await(sending))
      assert.equal(size, #await(receiving))
    end)
  end)

  it("connects again after a refusal, and keeps its options", function()
    local _, _, server = pair()
    local dead, client = socket.bind("127.0.0.1", 0), own(socket.tcp4())
    local host, port = dead:getsockname()
    dead:close()
    client:setoption("keepalive", true)
    assert.same({ nil, "connection refused" }, { client:connect(host, port) })
    assert.equal(1, client:connect(server:getsockname()))
    assert.is_true(client:getoption "keepalive")
  end)

  describe("a Unix socket #linux", function()
    local function abstract_name()
      return "\0evloop\0" .. sockets.free_path():sub(-60)
    end

    it("waits for room in the backlog, within its time-out", function()
      local name, server, client = abstract_name(), own(unix()), own(unix())
      assert(server:bind(name) and server:listen(0) and own(unix()):connect(name))
      for _, seconds in ipairs { 0, 0.02 } do
        client:settimeout(seconds)
        assert.same({ nil, "timeout" }, { client:connect(name) })
      end
      client:settimeout(nil)
      local cancelled = own(unix())
      cancel(cancelled.connect, cancelled, name)
      assert.equal(-1, cancelled:getfd())
      local connecting = ev.spawn(client.connect, client, name)
      own(server:accept())
      assert.equal(1, await(connecting))
      client:send "in\n"
      assert.equal("in", own(server:accept()):receive())
    end)

    it("sends datagrams between abstract names", function()
      local here, there = abstract_name(), abstract_name() .. "\0"
      local sender, receiver = own(unix.dgram()), own(unix.dgram())
      assert(sender:bind(here) and receiver:bind(there) and sender:sendto("hello", there))
      assert.same({ "hello", here }, { receiver:receivefrom() })
      assert.equal(there, receiver:getsockname())
    end)

    it("shares abstract names with evloop.net", function()
      local net, name = require "evloop.net", abstract_name()
      local listener = own(net.listen { path = name })
      assert.equal(name, listener:address())
      assert.equal(name, own(await(net.connect { path = name })):peer())
      assert.equal(name, own(await(listener:accept())):address())
      assert.same({ nil, "address already in use" }, { own(unix()):bind(name) })
      listener:close()
      local _, err = pcall(await, net.connect { path = name })
      assert.equal("ECONNREFUSED", err.code)
      assert.matches("cannot connect to @evloop@", err.message)
      assert.equal("ENAMETOOLONG", sockets.code_of(net.connect { path = ("\0"):rep(109) }))
      assert.error_matches(function()
        net.listen { path = "a\0b" }
      end, "zero byte")
    end)
  end)

  describe("setfd", function()
    it("hands a descriptor on only when the system has all that was sent", function()
      local client, peer = pair()
      client:settimeout(0)
      local _, _, sent = client:send(sockets.FLOOD)
      local fd, heir = client:getfd(), own(socket.tcp())
      local receiving = ev.spawn(peer.receive, peer, "*a")
      client:setfd(-1)
      heir:setfd(fd)
      heir:close()
      assert.equal(sent, #await(receiving))
    end)

    it("lets select wait for a descriptor that is no socket #unix", function()
      local output = own(socket.tcp())
      output:setfd(1)
      assert.equal(output, select(2, socket.select(nil, { output }, 30))[1])
    end)
  end)

  it("receives what is buffered without waiting", function()
    local client, peer = pair()
    peer:send "one\ntwo\nthree"
    client:settimeout(5)
    client:receive()
    -- An await would raise in a task's stock coroutine.
    await(ev.spawn(coroutine.wrap(function()
      assert.same({ "two", "three" }, { client:receive(), (client:receive(5)) })
    end)))
  end)

  it("closes a socket that is dropped, or that a finaliser closes", function()
    local _, _, server = pair()
    local host, port = server:getsockname()
    socket.select({ socket.connect(host, port) }, nil, 0)
    setmetatable({ own(socket.connect(host, port)) }, {
      __gc = function(holder)
        holder[1]:close()
      end,
    })
    for _ = 1, 2 do
      local peer = own(server:accept())
      collectgarbage()
      collectgarbage()
      peer:settimeout(30)
      assert.same({ nil, "closed", "" }, { peer:receive() })
    end
  end)

  it("does not grow while select passes over idle sockets", function()
    local client, peer, server = pair()
    local function memory_after_selecting()
      for _ = 1, 2000 do
        socket.select({ server, client }, { peer })
      end
      collectgarbage()
      return collectgarbage "count"
    end
    local before = memory_after_selecting()
    assert.is_true(memory_after_selecting() - before < 50)
  end)

  it("reports no failure of bytes that were queued when it closed", function()
    local reports <close> = helpers.collect_reports()
    local client, peer = pair()
    client:settimeout(0.02)
    assert.equal("timeout", select(2, client:send(sockets.FLOOD)))
    client:close()
    peer:close()
    ev.run()
    assert.equal(0, #reports)
  end)
end)
