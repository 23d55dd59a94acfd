-- Socket options, forms of addresses, multicast and names of addresses.
local core = require "evloop.core"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local sockets = require "spec.support.sockets"

local await, code_of, failure_of, own = ev.await, sockets.code_of, helpers.failure_of, sockets.own

local LOOPBACK, GROUP = "127.0.0.1", "239.255.77.1"

local function option(handle, name)
  local bytes = core.socket_option(handle:fd(), name)
  return (("i" .. #bytes):unpack(bytes))
end

local function port_of(handle)
  return (select(2, handle:address()))
end

local function refuses(text, fn, ...)
  local arguments = table.pack(...)
  local err = failure_of(function()
    fn(table.unpack(arguments, 1, arguments.n))
  end)
  assert.matches("options_spec.lua:%d+: .*" .. text, err)
end

sockets.each_mode(function()
  helpers.each_caller(function(it)
    it("keepalive reaches both ends, in whole seconds #unix", function()
      local listener <close> = net.listen { keepalive = 7001 }
      for _, host in ipairs { LOOPBACK, { LOOPBACK } } do
        local near =
          own(await(net.connect { host = host, port = port_of(listener), keepalive = 1 }))
        local far = own(await(listener:accept()))
        assert.same({ 1, 1 }, { option(near, "keepalive"), option(near, "tcp-keepidle") })
        assert.same({ 1, 8 }, { option(far, "keepalive"), option(far, "tcp-keepidle") })
      end
      assert.equal(0, option(sockets.dial(listener), "keepalive"))
    end)

    it("backlog limits the connections that wait #unix", function()
      local path = sockets.free_path()
      local listener <close> = net.listen { path = path, backlog = 1 }
      own(await(net.connect { path = path }))
      own(await(net.connect { path = path })) -- Linux allows one more
      local third = net.connect { path = path }
      await(ev.sleep(10))
      assert.equal("pending", third:state())
      own(await(listener:accept()))
      own(await(third))
    end)

    it("permissions are the file's, whatever the umask #unix", function()
      for _, octal in ipairs { "600", "777", "0" } do
        local path = sockets.free_path()
        local _ <close> = net.listen { path = path, permissions = tonumber(octal, 8) }
        assert.equal(octal .. "\n", await(process.run { "stat", "-c", "%a", path }).stdout)
      end
    end)

    it("ipv6_only is set, and listens on ::1 by default", function()
      local only <close> = net.listen { ipv6_only = true }
      assert.same({ "::1", 1 }, { only:address(), option(only, "ipv6-v6only") })
    end)

    it("ipv6_only refuses an address that only IPv4 can reach #unix", function()
      local mapped = "::ffff:" .. LOOPBACK
      own(net.listen { host = mapped })
      assert.equal("EINVAL", code_of(net.listen, { host = mapped, ipv6_only = true }))
    end)

    it("hosts may have brackets, and ports may be digits", function()
      local listener <close> = net.listen { host = "[::1]", port = "0" }
      local port = tostring(port_of(listener))
      assert.equal("::1", (own(await(net.connect("[::1]", port))):peer()))
      assert.equal("::1", (own(await(net.connect { host = { "[::1]" }, port = port })):peer()))
      local udp <close> = net.udp { host = "[::1]", port = "0" }
      udp:send("one", "[::1]", tostring(port_of(udp)))
      assert.equal("one", (await(udp:receive())))
      udp:connect("[::1]", tostring(port_of(udp)))
      udp:send "two"
      assert.equal("two", (await(udp:receive())))
    end)

    it("a group's datagrams arrive between join and leave #unix", function()
      local leaver <close> = net.udp { host = GROUP, reuse_port = true }
      local port = port_of(leaver)
      local stayer <close> = net.udp { host = GROUP, port = port, reuse_port = true }
      local sender <close> = net.udp()
      assert(core.socket_option(sender:fd(), "ip-multicast-if", "\127\0\0\1"))
      local function send(text)
        await(sender:send(text, GROUP, port))
        assert.equal(text, (await(stayer:receive())))
      end
      stayer:join(GROUP, LOOPBACK)
      leaver:join(GROUP, LOOPBACK)
      send "first"
      assert.same({ "first", sender:address() }, { await(leaver:receive()) })
      leaver:leave(GROUP, LOOPBACK)
      send "missed"
      leaver:join(GROUP, LOOPBACK)
      send "last"
      assert.equal("last", (await(leaver:receive())))
    end)

    it("an IPv6 group is joined on an interface by name #unix", function()
      local udp <close> = net.udp { host = "::1" }
      udp:join("ff01::77", "lo")
      assert.equal("EADDRINUSE", code_of(udp.join, udp, "ff01::77", "lo"))
      udp:leave("ff01::77", "lo")
      assert.equal("EADDRNOTAVAIL", code_of(udp.leave, udp, "ff01::77", "lo"))
      assert.equal("ENODEV", code_of(udp.join, udp, "ff01::77", "no-such-one"))
    end)

    -- An address that is not in the file would be asked of a name server.
    it("reverse gives the names in the hosts file #unix", function()
      local file <close> = assert(io.open "/etc/hosts")
      local hosts = "\n" .. file:read "a"
      assert.same({ hosts:match "\n127%.0%.0%.1%s+(%S+)" }, await(net.reverse(LOOPBACK)))
      local name = hosts:match "\n::1%s+(%S+)"
      if name then
        assert.same({ name }, await(net.reverse "[::1]"))
      end
    end)
  end)

  it("bad arguments blame the caller", function()
    local udp <close> = net.udp()
    refuses("'backlog' must be a whole number", net.listen, { backlog = 0 })
    refuses("'keepalive' must be a whole number", net.listen, { keepalive = 1e9 })
    refuses("'keepalive' must be a number", net.connect, { keepalive = true })
    refuses("'keepalive' is not for a path", net.connect, { path = "", keepalive = 1 })
    refuses("'ipv6_only' is not for a path", net.listen, { path = "", ipv6_only = true })
    refuses("needs an IPv6 host", net.listen, { host = LOOPBACK, ipv6_only = true })
    refuses("needs a file's path", net.listen, { permissions = 0 })
    refuses("needs a file's path", net.listen, { path = "\0name", permissions = 0 })
    refuses("'permissions' must be a whole number", net.listen, { path = "", permissions = 660 })
    for _, port in ipairs { "", "0x50", " 80", "65536", "http" } do
      refuses("the port must be", net.listen, { port = port })
    end
    refuses("IP address expected", net.reverse, "localhost")
    refuses("multicast address expected", udp.join, udp, LOOPBACK, LOOPBACK)
    refuses("IPv4 address expected", udp.join, udp, GROUP, "::1")
    refuses("the descriptor must be", net.from_fd, -1)
    udp:close()
    assert.equal("closed", code_of(udp.join, udp, GROUP, LOOPBACK))
  end)
end)
