-- Programs that run with spec/support/like_macos.c, which imitates what macOS does differently.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local session = require "spec.support.session"

local LIBRARY = (os.getenv "EVLOOP_BUILD" or "") .. "/like_macos.so"

local PRELUDE = [[
  local ev, net, process = require "evloop", require "evloop.net", require "evloop.process"
  local sys, await = require "sys", ev.await
]]

describe("with the system calls of macOS #portable", function()
  helpers.each_mode(function(mode)
    local function output_of(source, env)
      env = env or {}
      env.LD_PRELOAD = LIBRARY
      local start = mode == "background" and "ev.event_loop_start(); " or ""
      local command = { os.getenv "EVLOOP_LUA", "-e", PRELUDE .. start .. source, env = env }
      local result = ev.await(ev.timeout(process.run(command), 30000))
      assert.equal("", result.stderr)
      return result.stdout
    end

    local function on_terminal(source)
      local script = ("PRELOAD='%s'; lua -e '%s'"):format(LIBRARY, PRELUDE .. source)
      return session.on_terminal(mode, script)
    end

    it("evloop.stdio waits for a terminal #terminal", function()
      local user <close> = on_terminal [[
        local line = require("evloop.stdio").stdin:read_line()
        await(ev.sleep(20))
        print("still " .. line:state())
        print("got " .. await(line))
      ]]
      assert.equal("pending", user:expect "still (%a+)\r")
      user:type "hello\n"
      assert.equal("hello", user:expect "got (%a+)\r")
    end)

    it("tasks run while io.read waits for a terminal #terminal #loop_thread", function()
      local user <close> = on_terminal [[
        ev.event_loop_start()
        ev.spawn(function()
          await(ev.sleep(50))
          print "task ran"
        end)
        print("got " .. io.read())
      ]]
      user:expect "task ran"
      user:type "hello\n"
      assert.equal("hello", user:expect "got (%a+)\r")
    end)

    it("more than 10,240 descriptors are waited for at once #many_descriptors", function()
      local source = [[
        assert(sys.allow_descriptors(11000))
        local reader, writer = sys.pipe()
        local waits = {}
        for i = 1, 10300 do
          waits[i] = ev.readable(sys.dup(reader, 100 + i))
        end
        await(ev.sleep(5))
        print(waits[#waits]:state())
        sys.write(writer, "x")
        for _, wait in ipairs(waits) do
          await(wait)
        end
        print "all ready"
      ]]
      assert.equal("pending\nall ready\n", output_of(source))
    end)

    it("a relative program starts from cwd", function()
      local dir <close> = folder()
      dir:put("program", "#!/bin/sh\necho ran")
      dir:shell "chmod +x program"
      local source = dir:script 'io.write(await(process.run { "./program", cwd = dir }).stdout)'
      assert.equal("ran\n", output_of(source))
    end)

    it("kill gives false for a group that has just ended", function()
      local source = [[
        local child = process.spawn { "cat", stdin = "pipe", group = true }
        print(child:kill())
        child.stdin:close()
        print(await(child:wait()).code)
      ]]
      assert.equal("false\n0\n", output_of(source, { ZOMBIE_GROUPS = 1 }))
    end)

    it("connect waits while a backlog is full, but not for a listener that has gone", function()
      local dir <close> = folder()
      local source = dir:script [[
        local where = { path = dir .. "/socket" }
        local listener = require("evloop.core").bare_socket "unix"
        listener:bind(where.path)
        listener:listen(0)
        local first <close> = await(net.connect(where))
        local second = net.connect(where)
        await(ev.sleep(20))
        print(second:state())
        local accepted <close> = listener:accept()
        local connected <close> = await(second)
        listener:close()
        print(select(2, pcall(await, net.connect(where))).code)
      ]]
      assert.equal("pending\nECONNREFUSED\n", output_of(source))
    end)
  end)
end)
