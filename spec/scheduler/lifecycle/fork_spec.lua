local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- `finish(pid, fn)` has the child call `fn` and close its state, and the parent print how it ended.
local DEFINITIONS = [[
  local function finish(pid, fn)
    if pid ~= 0 then return print(sys.waitpid(pid)) end
    sys.alarm(10)
    fn()
    os.exit(7, true)
  end
  local function refused(...)
    local ok, err = pcall(...)
    return not ok and tostring(err):find "fork" ~= nil
  end
]]

-- A finaliser that calls evloop, as those of the checked build do, leaves the parent with a task.
describe("after a fork #unix #unchecked", function()
  helpers.each_mode(function(mode)
    local function output(source)
      return (programs.output(DEFINITIONS .. source, mode))
    end

    it("the child of an idle parent gets a loop of its own #threads_after_fork", function()
      local stdout = output [[
        local fs, net, stdio = require "evloop.fs", require "evloop.net", require "evloop.stdio"
        local function use_loop(name)
          local listener <close> = net.listen()
          local client <close> = ev.await(net.connect(listener:address()))
          local server <close> = ev.await(listener:accept())
          client:write(ev.await(fs.stat ".").type .. "\n")
          ev.await(ev.sleep(1))
          stdio.stdout:write(name .. " " .. ev.await(server:read_line()) .. "\n")
          ev.await(stdio.stdout:flush())
        end
        local threaded = ev.event_loop_running()
        local function restart() return threaded and ev.event_loop_start() end
        use_loop "before"
        ev.event_loop_stop()
        finish(sys.fork(), function()
          use_loop "child"
          ev.await(ev.spawn(ev.await, ev.sleep(1)))
          finish(sys.fork(), function() restart() use_loop "grandchild" end)
          io.flush()
        end)
        io.flush()
        restart()
        use_loop "after"
      ]]
      local expected = "before directory\nchild directory\ngrandchild directory\n"
      assert.equal(expected .. "exit\t7\nexit\t7\nafter directory\n", stdout)
    end)

    it("a loop thread that a task has stopped does not count", function()
      local stdout = output [[
        ev.await(ev.sleep(5):next(ev.event_loop_stop))
        finish(sys.fork(), function() print(ev.await(ev.spawn(math.abs, -1))) end)
      ]]
      assert.equal("1\nexit\t7\n", stdout)
    end)

    it("only the parent reports its failures", function()
      local source = [[
        ev.event_loop_stop()
        ev.spawn(error, "lost", 0)
        finish(sys.fork(), function() ev.await(ev.sleep(1)) end)
      ]]
      local stdout, stderr = programs.output(DEFINITIONS .. source, mode)
      assert.equal("exit\t7\n", stdout)
      assert.equal(1, select(2, stderr:gsub("unobserved failure: lost", "")))
    end)

    it("a parent's handle keeps the child out, even once the child has collected it", function()
      local stdout = output [[
        ev.event_loop_stop()
        local listener = require("evloop.net").listen()
        finish(sys.fork(), function()
          listener = nil
          collectgarbage()
          print(refused(ev.sleep, 1))
        end)
      ]]
      assert.equal("true\nexit\t7\n", stdout)
    end)

    it("a channel goes on after the child has collected one of its endpoints", function()
      local stdout = output [[
        ev.event_loop_stop()
        local channel = require("evloop.worker").channel()
        channel:try_send(channel)
        local other = channel:try_receive()
        other:try_receive() -- which asks to be told of the next message
        finish(sys.fork(), function()
          other = nil
          collectgarbage()
          collectgarbage()
          local litter = {} -- overwrites the memory that the endpoint had
          for i = 1, 4000 do litter[i] = ("x"):rep(100 + i % 200) end
          channel:try_send "message"
          ev.await(ev.sleep(1))
          print(channel:try_receive())
        end)
      ]]
      assert.equal("message\nexit\t7\n", stdout)
    end)

    it("a loop thread that is running keeps the child out", function()
      local stdout = output [[
        local threaded = ev.event_loop_running()
        finish(sys.fork(), function() print(refused(ev.sleep, 1) == threaded) end)
      ]]
      assert.equal("true\nexit\t7\n", stdout)
    end)

    it("with a task in the parent, the child's calls raise an error that says so", function()
      local stdout = output [[
        local p = ev.spawn(ev.await, ev.sleep(600000))
        local calls = {
          await = { ev.await, p }, cancel = { p.cancel, p }, promise = { ev.promise },
          race = { ev.race, { p } }, readable = { ev.readable, 0 }, run = { ev.run },
          sleep = { ev.sleep, 1 }, spawn = { ev.spawn, print }, start = { ev.event_loop_start },
          step = { ev.step },
        }
        finish(sys.fork(), function()
          for name, call in pairs(calls) do
            if not refused(table.unpack(call)) then print(name .. " was not refused") end
          end
        end)
      ]]
      assert.equal("exit\t7\n", stdout)
    end)

    it("the parent's timers and descriptor waits outlive the child's state", function()
      local stdout = output [[
        local reader, writer = sys.pipe()
        local reading = ev.spawn(function()
          ev.await(ev.readable(reader))
          return sys.read(reader)
        end)
        ev.await(ev.sleep(1))
        local sleeping = ev.spawn(ev.await, ev.sleep(50))
        finish(sys.fork(), collectgarbage)
        ev.await(sleeping)
        sys.write(writer, "still watched")
        print(ev.await(reading))
      ]]
      assert.equal("exit\t7\nstill watched\n", stdout)
    end)

    it("the child runs none of the parent's tasks, even with a safe point due", function()
      local stdout = output [[
        local ticker <close> = busy.ticker()
        local pid = sys.sleep(10) and sys.fork()
        if pid == 0 then
          sys.alarm(10)
          os.exit(ticker:during(busy.work, 10))
        end
        print(sys.waitpid(pid))
        print(ticker:during(ev.await, ev.sleep(20)) > 0)
      ]]
      assert.equal("exit\t0\ntrue\n", stdout)
    end)

    it("in a task, the child's calls raise and the parent's task goes on", function()
      local stdout = output [[
        ev.run(function()
          ev.await(ev.sleep(5))
          finish(sys.fork(), function() print(refused(ev.sleep, 1)) end)
          ev.await(ev.sleep(1))
          print "went on"
        end)
      ]]
      assert.equal("true\nexit\t7\nwent on\n", stdout)
    end)

    it("and an exec, the child has none of the loop's descriptors", function()
      local source = [[
        local function inherited()
          local listing <close> = io.popen "ls /proc/self/fd | wc -l"
          return listing:read "n"
        end
        local before = inherited()
        local ev = require "evloop"
        if %s then ev.event_loop_start() end
        ev.await(ev.sleep(1))
        print(inherited() - before)
      ]]
      assert.same({ 0, "0\n", "" }, { helpers.run_lua(source:format(mode == "background")) })
    end)
  end)
end)
