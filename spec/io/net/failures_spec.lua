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
