-- net.from_fd and handle:fd().
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"

local await, code_of, own = ev.await, sockets.code_of, sockets.own

sockets.each_mode(function(mode)
  -- The child inherits a copy of the handle's descriptor, and has its own handle for it in `given`.
  local function run_with(handle, source)
    local sys = require "sys"
    local fd = sys.dup(handle:fd())
    local prelude = [[
      local await, net, fd = require("evloop").await, require "evloop.net", %d
      local given <close> = net.from_fd(fd)
      assert(given:fd() == fd)
    ]]
    local status, stdout, stderr = helpers.run_lua(prelude:format(fd) .. source, { mode = mode })
    sys.close(fd)
    assert.same({ 0, "" }, { status, stderr })
    return stdout
  end

  describe("a child that inherits #unix", function()
    for _, family in ipairs { "TCP", "Unix" } do
      local function where()
        return { path = family == "Unix" and sockets.free_path() or nil }
      end

      it("a " .. family .. " listener accepts on it, and leaves it to the parent", function()
        local listener <close> = net.listen(where())
        local client = sockets.dial(listener)
        run_with(listener, [[await(await(given:accept()):write "hello\n")]])
        assert.equal("hello", await(client:read_line()))
        sockets.dial(listener)
        own(await(listener:accept()))
      end)

      it("a " .. family .. " connection reads and writes it", function()
        local near, far = sockets.pair(where())
        await(near:write "hello\n")
        await(near:flush())
        run_with(far, [[given:write(await(given:read_line()):upper(), "\n")]])
        assert.equal("HELLO", await(near:read_line()))
      end)
    end

    it("a UDP socket answers on it", function()
      local server, client = own(net.udp()), own(net.udp())
      await(client:send("ping", server:address()))
      run_with(server, "await(given:send(await(given:receive())))")
      assert.same({ "ping", server:address() }, { await(client:receive()) })
    end)

    it("a socket keeps it from its own children, and closes it", function()
      local source = [[
        print((os.execute("test -e /dev/fd/" .. fd)))
        given:close()
        print(select(2, pcall(net.from_fd, fd)).code)
      ]]
      assert.equal("nil\nEBADF\n", run_with(own(net.udp()), source))
    end)
  end)

  helpers.each_caller(function(it)
    it("from_fd does not block on a socket that did #unix", function()
      local one, other = require("sys").socketpair()
      local near, far = own(net.from_fd(one)), own(net.from_fd(other))
      assert.equal("timeout", code_of(ev.timeout(far:read(), 1)))
      near:write(("x"):rep(1 << 20))
      assert.equal(1 << 20, #await(far:read_exactly(1 << 20)))
    end)

    it("from_fd refuses a pipe, and leaves it open #unix", function()
      local descriptors <close> = require "spec.support.descriptors"()
      local reader = descriptors:pipe()
      assert.equal("ENOTSOCK", code_of(net.from_fd, reader))
      assert.equal("ENOTSOCK", code_of(net.from_fd, reader))
    end)

    it("from_fd refuses a Unix datagram socket #unix", function()
      local bare = own(require("evloop.core").bare_socket("unix", true))
      local fd = bare:descriptor()
      bare:give_away()
      assert.equal("EPROTONOSUPPORT", code_of(net.from_fd, fd))
      require("sys").close(fd)
    end)

    it("from_fd takes a descriptor that is only waited for, and takes it once #unix", function()
      local fd = require("sys").dup(own(net.udp()):fd())
      local wait = ev.readable(fd):next()
      own(net.from_fd(fd))
      wait:cancel()
      assert.equal("EBUSY", code_of(net.from_fd, fd))
    end)

    it("a handle keeps its descriptor to itself until it is closed", function()
      for _, handle in ipairs { net.listen(), net.udp(), (sockets.pair()) } do
        assert.equal("EBUSY", code_of(net.from_fd, handle:fd()))
        await(handle:close())
        assert.equal("closed", code_of(handle.fd, handle))
      end
    end)
  end)
end)
