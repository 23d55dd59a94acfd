local core = require "evloop.core"
local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"
local sys = require "sys"

local await = ev.await
local code_of, failure_of, own = sockets.code_of, helpers.failure_of, sockets.own

local function port_of(socket)
  return (select(2, socket:address()))
end

local function exists(path)
  return os.rename(path, path) == true
end

local function has_ipv6()
  local ok, listener = pcall(net.listen, { host = "::1" })
  return ok and not listener:close()
end

describe("connecting", function()
  sockets.each_mode(function()
    for _, host in ipairs { "127.0.0.1", has_ipv6() and "::1" or nil } do
      it("to " .. host .. " gives two ends that know each other", function()
        local client, server = sockets.pair { host = host }
        assert.equal(host, (client:peer()))
        assert.same({ client:address() }, { server:peer() })
        assert.same({ client:peer() }, { server:address() })
      end)
    end

    it("to a name looks it up", function()
      local listener <close> = net.listen { host = "localhost" }
      local stream <close> = await(net.connect("localhost", port_of(listener)))
      assert.same({ listener:address() }, { stream:peer() })
      assert.matches("127.0.0.1", table.concat(await(net.resolve "localhost"), " "), 1, true)
    end)

    it("to a closed port is refused, and leaves no descriptor #unix", function()
      local port = sockets.free_port()
      local before = sys.descriptor_count()
      local err = failure_of(net.connect("127.0.0.1", port))
      assert.equal("ECONNREFUSED", err.code)
      assert.matches("cannot connect to 127.0.0.1:" .. port, err.message, 1, true)
      assert.equal(before, sys.descriptor_count())
    end)

    it("tries the next address when the first fails", function()
      local listener <close> = net.listen()
      local where = { host = { "127.0.0.2", "127.0.0.3", "127.0.0.1" }, port = port_of(listener) }
      local stream <close> = await(net.connect(where))
      assert.equal("127.0.0.1", (stream:peer()))
      assert.equal(1, #sockets.listed "tcp")
    end)

    it("tries the next address beside one that is silent, and then gives that up", function()
      local listener <close> = net.listen()
      local connect, silent = core.connect, ev.promise()
      finally(function()
        core.connect = connect
      end)
      -- No address on loopback keeps a connection waiting.
      core.connect = function(host, port)
        return host == "127.0.0.2" and silent or connect(host, port)
      end
      local where = { host = { "127.0.0.2", "127.0.0.3", "127.0.0.1" }, port = port_of(listener) }
      local start = ev.now()
      local stream <close> = await(net.connect(where))
      assert.is_true(ev.now() - start >= 250)
      assert.equal("127.0.0.1", (stream:peer()))
      assert.equal("cancelled", code_of(silent))
    end)

    it("gives the last error when every address fails", function()
      local where = { host = { "127.0.0.2", "127.0.0.1" }, port = sockets.free_port() }
      local err = failure_of(net.connect(where))
      assert.equal("ECONNREFUSED", err.code)
      assert.matches("127.0.0.1", err.message, 1, true)
    end)

    it("to a missing or overlong path fails #unix", function()
      assert.equal("ENOENT", code_of(net.connect { path = sockets.free_path() }))
      assert.equal("ENAMETOOLONG", code_of(net.connect { path = ("x"):rep(200) }))
    end)

    describe("to a path whose backlog is full #unix", function()
      -- The listener has the least backlog that the system allows, and accepts only when told.
      local function crowded()
        local path, listener = sockets.free_path(), own(core.bare_socket "unix")
        listener:bind(path)
        listener:listen(0)
        finally(function()
          os.remove(path)
        end)
        own(await(net.connect { path = path }))
        return listener, net.connect { path = path }
      end

      it("waits until there is room", function()
        local listener, connecting = crowded()
        await(ev.sleep(20))
        assert.equal("pending", connecting:state())
        own(listener:accept())
        own(await(connecting)):write "in"
        assert.equal("in", await(own(listener:accept()):read()))
      end)

      it("can be timed out, and then stops trying", function()
        local listener, connecting = crowded()
        assert.equal("timeout", code_of(ev.timeout(connecting, 10)))
        own(listener:accept())
        await(ev.sleep(50))
        assert.is_nil((listener:accept()))
      end)

      it("is refused once the listener has gone", function()
        local listener, connecting = crowded()
        listener:close()
        assert.equal("ECONNREFUSED", code_of(connecting))
      end)
    end)

    it("raises at once on bad arguments", function()
      assert.matches("the port must be", failure_of(net.connect, "127.0.0.1"))
      assert.matches("the port must be", failure_of(net.connect, "127.0.0.1", 65536))
      assert.matches("host or table expected", failure_of(net.connect, 80))
      assert.matches("unknown option 'prot'", failure_of(net.connect, { prot = 1 }))
      assert.matches("give a path, or", failure_of(net.connect, { path = "x", port = 1 }))
      assert.matches("is empty", failure_of(net.connect, { host = {}, port = 1 }))
    end)
  end)
end)

describe("a listener", function()
  sockets.each_mode(function()
    it("is gone once it is closed, though the loop thread was asleep on it", function()
      for _ = 1, 100 do
        local listener = net.listen()
        local _, port = listener:address()
        local accepting = sockets.waiter(listener:accept())
        await(ev.sleep(1))
        local asleep_by = ev.now() + 1
        repeat
        until ev.now() > asleep_by
        listener:close()
        net.listen({ port = port }):close()
        assert.equal("closed", await(accepting))
      end
    end)

    it("is on loopback unless told", function()
      local listener <close> = net.listen()
      assert.equal("127.0.0.1", (listener:address()))
    end)

    it("shares its port only with reuse_port #unix", function()
      local listener <close> = net.listen { reuse_port = true }
      local port = port_of(listener)
      assert.equal("EADDRINUSE", code_of(net.listen, { port = port }))
      assert.equal(port, port_of(own(net.listen { port = port, reuse_port = true })))
    end)

    it("loses no connection to an accept that timed out", function()
      local listener <close> = net.listen()
      assert.equal("timeout", code_of(ev.timeout(listener:accept(), 5)))
      local client = sockets.dial(listener)
      assert.same({ client:address() }, { own(await(listener:accept())):peer() })
    end)

    it("rejects its waiters when it is closed", function()
      local listener = net.listen()
      local accepting = sockets.waiter(listener:accept())
      listener:close()
      listener:close()
      assert.equal("closed", await(accepting))
      assert.equal("closed", code_of(listener:accept()))
      assert.equal("closed", code_of(listener.address, listener))
    end)

    it("on a path makes the file, and removes it again #unix", function()
      local path = sockets.free_path()
      local listener = net.listen { path = path }
      assert.same({ path }, { listener:address() })
      assert.same({ path }, { sockets.dial(listener):peer() })
      assert.equal("EADDRINUSE", code_of(net.listen, { path = path }))
      assert.is_true(exists(path))
      listener:close()
      assert.is_false(exists(path))
    end)

    it("leaves a file that has taken its path #unix", function()
      local path, other = sockets.free_path(), os.tmpname()
      local listener = net.listen { path = path }
      assert(os.rename(other, path))
      listener:close()
      assert.is_true(os.remove(path))
    end)
  end)
end)

describe("a UDP socket", function()
  sockets.each_mode(function()
    it("keeps datagrams apart, and tells their sender", function()
      local sender, receiver = own(net.udp()), own(net.udp())
      for _, data in ipairs { "one", "", ("x"):rep(60000) } do
        await(sender:send(data, receiver:address()))
        assert.same({ data, sender:address() }, { await(receiver:receive()) })
      end
    end)

    it("sends to a name, and loses nothing to a time-out", function()
      local sender, receiver = own(net.udp()), own(net.udp())
      assert.equal("timeout", code_of(ev.timeout(receiver:receive(), 5)))
      await(sender:send("hello", "localhost", port_of(receiver)))
      assert.equal("hello", (await(receiver:receive())))
    end)

    it("sends to the address of its own family, where a name has both", function()
      local resolve = net.resolve
      finally(function()
        net.resolve = resolve
      end)
      for host, listed_first in pairs {
        ["::1"] = has_ipv6() and "127.0.0.1" or nil,
        ["127.0.0.1"] = "::1",
      } do
        function net.resolve()
          return { listed_first, host }
        end
        local sender, receiver = own(net.udp { host = host }), own(net.udp { host = host })
        await(sender:send("by name", "localhost", port_of(receiver)))
        assert.equal("by name", (await(receiver:receive())))
        sender:connect("localhost", port_of(receiver))
        await(sender:send "to the peer")
        assert.equal("to the peer", (await(receiver:receive())))
      end
    end)

    it("hears only its peer while it has one, and keeps its port afterwards", function()
      local socket, peer, stranger = own(net.udp()), own(net.udp()), own(net.udp())
      local host, port = socket:address()
      socket:connect(peer:address())
      await(socket:send "ping")
      assert.equal("ping", (await(peer:receive())))
      await(stranger:send("noise", host, port))
      await(peer:send("pong", host, port))
      assert.equal("pong", (await(socket:receive())))
      socket:connect()
      assert.same({ host, port }, { socket:address() })
      await(stranger:send("news", host, port))
      assert.equal("news", (await(socket:receive())))
    end)

    it("rejects what it cannot send #unix", function()
      local socket = own(net.udp())
      assert.equal("EMSGSIZE", code_of(socket:send(("x"):rep(70000), socket:address())))
      assert.equal("EDESTADDRREQ", code_of(socket:send "x"))
      assert.matches("string expected", failure_of(socket.send, socket, {}, "localhost", 1))
    end)

    it("keeps the loop alive unless unref'd, and rejects its waiters when closed", function()
      local socket = net.udp()
      local receiving = sockets.waiter(socket:receive())
      assert.is_true((ev.step()))
      assert.equal(socket, socket:unref())
      assert.is_false((ev.step()))
      socket:close()
      assert.equal("closed", await(receiving))
      assert.equal("closed", code_of(socket:send "x"))
    end)
  end)
end)

describe("print_handles", function()
  sockets.each_mode(function()
    it("shows every socket with its address #unix", function()
      local listener, udp = own(net.listen()), own(net.udp())
      local path = sockets.free_path()
      sockets.dial(listener)
      sockets.pair { path = path }
      local file <close> = io.tmpfile()
      debug.print_handles(file)
      file:seek "set"
      local text = file:read "a"
      assert.matches("listener[^\n]*127.0.0.1:" .. port_of(listener), text)
      assert.matches("tcp[^\n]*to 127.0.0.1:" .. port_of(listener), text)
      assert.matches("udp[^\n]*127.0.0.1:" .. port_of(udp), text)
      assert.matches("unix[^\n]*to " .. path:gsub("%p", "%%%0"), text)
    end)
  end)
end)
