-- What the system or the caller does wrong is named.
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local sync = require "evloop.sync"
local worker = require "evloop.worker"

describe("a bad argument", function()
  it("is blamed on the caller's line", function()
    local udp <close> = net.udp()
    local _, port = udp:address()
    for _, case in ipairs {
      { "zero byte", net.listen, { host = "a\0b" } },
      { "zero byte", net.udp, { host = "a\0b" } },
      { "zero byte", net.connect, "a\0b", port },
      { "got 'localhost'", net.connect, { host = { "localhost" }, port = port } },
      { "got table", udp.send, udp, "data", {}, port },
      { "call it with a colon", udp.send, "data" },
      { "got table", udp.connect, udp, {}, port },
      { "got %-1", udp.connect, udp, "127.0.0.1", -1 },
      { "got 0", sync.pool, { create = print, size = 0 } },
      { "got 1.5", worker.pool, 1.5 },
    } do
      local message = helpers.failure_of(function()
        case[2](table.unpack(case, 3))
      end)
      assert.matches("failures_spec.lua:%d+: bad argument .*" .. case[1], message)
    end
  end)
end)

describe("a look-up without a free descriptor #linux", function()
  it("says so, and does not call the name unknown", function()
    local source = [[
      local ev, net = require "evloop", require "evloop.net"
      ev.await(require("evloop.fs").stat ".")
      local files = {}
      repeat
        local file = io.open "/dev/null"
        files[#files + 1] = file
      until not file
      local code = select(2, pcall(ev.await, net.resolve "localhost")).code
      for _, file in ipairs(files) do file:close() end
      print(code)
    ]]
    local script = 'ulimit -n 64; exec "$0" -e "$1"'
    local child = process.run { "sh", "-c", script, os.getenv "EVLOOP_LUA", source }
    assert.equal("EMFILE\n", child:await().stdout)
  end)
end)

describe("accept #elf", function()
  local function output_with(errors)
    local source = [[
      local ev, net = require "evloop", require "evloop.net"
      local listener <close> = net.listen()
      local client <close> = ev.await(net.connect(listener:address()))
      client:write "hello\n"
      local ok, result = pcall(ev.await, listener:accept())
      if not ok then
        print("rejected with " .. result.code)
        result = ev.await(listener:accept())
      end
      print(ev.await(result:read_line()))
    ]]
    local env = {
      LD_PRELOAD = os.getenv "EVLOOP_BUILD" .. "/failing_accept.so",
      ACCEPT_ERRORS = errors,
      -- AddressSanitizer otherwise insists on being the first library.
      ASAN_OPTIONS = "verify_asan_link_order=0:" .. (os.getenv "ASAN_OPTIONS" or ""),
    }
    local result = process.run({ os.getenv "EVLOOP_LUA", "-e", source, env = env }):await()
    assert.equal("", result.stderr)
    return (result.stdout:gsub("\n", " "))
  end

  it("tries again after each error that is the new connection's, or an interruption", function()
    local errors = "EINTR ECONNABORTED ENETDOWN EPROTO ENOPROTOOPT EHOSTDOWN ENONET EHOSTUNREACH "
      .. "EOPNOTSUPP ENETUNREACH"
    assert.equal(errors .. " hello ", output_with(errors))
  end)

  it("rejects with any other error, and loses no connection to it", function()
    assert.equal("EMFILE rejected with EMFILE hello ", output_with "EMFILE")
  end)
end)

describe("a long datagram", function()
  it("arrives whole over UDP, or is refused", function()
    local sender <close>, longest = net.udp(), ("x"):rep(65507)
    local receiver <close> = net.udp()
    local refusal = helpers.failure_of(sender:send(longest .. "x", receiver:address()))
    assert.equal("EMSGSIZE", refusal.code)
    sender:send(longest, receiver:address()):await()
    assert.equal(longest, (receiver:receive():await()))
  end)

  it("is an error on a Unix socket if it does not fit, and the next one arrives #linux", function()
    local unix, path = require "evloop.internal.socket.unix", helpers.temporary_path()
    os.remove(path)
    local sender <close> = unix.dgram()
    local receiver <close> = unix.dgram()
    assert(receiver:bind(path) and sender:connect(path) and os.remove(path))
    local longest = ("x"):rep(65536)
    assert(sender:send(longest .. "x") and sender:send(longest))
    local data, err = receiver:receive(100000)
    assert.is_nil(data)
    assert.matches("too l", err)
    assert.equal(longest, receiver:receive(100000))
  end)
end)

helpers.each_mode(function(mode)
  it("a wait for events that fails is an error, not a spin #epoll", function()
    local stdout = programs.output(
      [[
        local other = sys.pipe()
        sys.dup2(other, ev.backend_fd())
        print((select(2, pcall(ev.await, ev.sleep(60000)))).code)
        io.stdout:flush()
        os.exit(0)
      ]],
      mode
    )
    assert.equal("EINVAL\n", stdout)
  end)
end)
