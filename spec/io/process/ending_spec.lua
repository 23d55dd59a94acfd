-- Signalling, ending and reaping children.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local sys = require "sys"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

local function expect_reaped(pid)
  system.eventually(function()
    return not system.state_of(pid)
  end)
end

--- Starts a shell script, and returns the child and the first line that it prints.
local function start(script, group)
  local child = process.spawn { "sh", "-c", script, stdout = "pipe", group = group }
  return child, await(child.stdout:read_line())
end

helpers.each_mode(function(mode)
  describe("a process #unix", function()
    it("takes a signal by name or number, TERM by default, until it is reaped", function()
      for expected, signal in pairs { TERM = {}, USR1 = { "SIGUSR1" }, KILL = { 9 } } do
        local child <close> = process.spawn { "sleep", 30 }
        assert.matches("unknown signal", failure_of(child.kill, child, "NOPE"))
        assert.is_true(child:kill(0))
        assert.is_true(child:kill(signal[1]))
        assert.same({ signal = expected }, await(child:wait()))
        assert.is_false(child:kill())
      end
    end)

    it("is ended and reaped by close, which rejects its readers", function()
      collectgarbage()
      local before = sys.descriptor_count()
      local child = process.spawn { "sleep", 30, stdin = "pipe", stdout = "pipe", stderr = "pipe" }
      local reading = ev.spawn(failure_of, child.stdout:read())
      assert.same({ signal = "TERM" }, await(child:close()))
      assert.same({ signal = "TERM" }, await(child:close()))
      assert.equal("closed", await(reading).code)
      assert.is_nil(system.state_of(child.pid))
      assert.equal(before, sys.descriptor_count())
    end)

    it("is ended though it is stopped", function()
      local child = process.spawn { "sleep", 30 }
      child:kill "STOP"
      system.eventually(function()
        return system.state_of(child.pid) == "T"
      end)
      assert.same({ signal = "TERM" }, await(child:close()))
    end)

    it("gets KILL after 2 s if it, or one of its group, ignores TERM", function()
      local child = start "trap '' TERM; echo ready; exec sleep 30"
      local leader, member = start([[sh -c 'trap "" TERM; echo $$; exec sleep 30' & wait]], true)
      local began = ev.now()
      local exits = await(ev.await_all { child:close(), leader:close() })
      assert.same({ { signal = "KILL" }, { signal = "TERM" } }, exits)
      assert.is_true(ev.now() - began >= 2000)
      system.eventually(function()
        return system.has_ended(tonumber(member))
      end)
    end)

    it("does not wait for the zombies of its group #linux", function()
      -- The member's parent leaves the group, and never reaps it.
      local child, parent =
        start([[(sleep 30 & exec setsid sh -c 'echo $$; exec sleep 30') & wait]], true)
      local began = ev.now()
      await(child:close())
      local took = ev.now() - began
      assert(os.execute("kill " .. parent))
      assert.is_true(took < 2000)
    end)

    it("passes a signal to its whole group, also after its own end", function()
      local child, member = start("sleep 30 & echo $!", true)
      assert.same({ code = 0 }, await(child:wait()))
      assert.is_true(child:kill())
      assert.is_nil(await(child.stdout:read()))
      system.eventually(function()
        return system.has_ended(tonumber(member))
      end)
      child.stdout:abort()
    end)

    it("keeps its id from being reused for as long as its group can be signalled", function()
      local child, member = start("sleep 30 & echo $!; exit 3", true)
      assert.same({ code = 3 }, await(child:wait()))
      assert.equal("Z", system.state_of(child.pid))
      assert.same({ code = 3 }, await(child:close()))
      assert.is_true(system.has_ended(tonumber(member)))
      assert.is_nil(system.state_of(child.pid))
      assert.is_false(child:kill(0))
    end)

    it("is reaped once its group is found empty", function()
      local alone <close> = process.spawn { "true", group = true }
      await(alone:wait())
      assert.is_nil(system.state_of(alone.pid))

      local child <close> = start("sleep 30 & echo $!", true)
      await(child:wait())
      assert.is_true(child:kill())
      system.eventually(function()
        return not child:kill(0)
      end)
      assert.is_nil(system.state_of(child.pid))
    end)

    it("is reaped by the collector, which leaves its group running", function()
      local pid, member = await(ev.spawn(function()
        local child, line = start("sleep 30 & echo $!", true)
        child.stdout:abort()
        await(child:wait())
        return child.pid, tonumber(line)
      end))
      system.eventually(function()
        collectgarbage()
        return not system.state_of(pid)
      end)
      assert.is_false(system.has_ended(member))
      assert(os.execute("kill " .. member))
    end)

    it("leaves its group alone once somebody else has reaped it", function()
      local child, member = start("sleep 30 & echo $!", true)
      await(child:wait())
      sys.waitpid(child.pid)
      assert.is_false(child:kill())
      assert.same({ code = 0 }, await(child:close()))
      assert.is_false(system.has_ended(tonumber(member)))
      assert(os.execute("kill " .. member))
    end)

    it("is ended when a wait times out, but not when one loses a race", function()
      local child = process.spawn { "sleep", 30 }
      assert.equal(2, (await(ev.first { child:wait(), ev.sleep(5) })))
      await(ev.sleep(20))
      assert.is_false(system.has_ended(child.pid))
      assert.equal("timeout", failure_of(ev.timeout(child:wait(), 5)).code)
      assert.same({ signal = "TERM" }, await(child:wait()))
    end)

    it("is reaped before the cancelled task that holds it settles", function()
      local pid
      local task = ev.spawn(function()
        local child <close> = process.spawn { "sleep", 30 }
        pid = child.pid
        await(ev.sleep(30000))
      end)
      task:cancel()
      assert.equal("cancelled", failure_of(task).code)
      assert.is_nil(system.state_of(pid))
    end)

    it("is reaped before a cancelled run settles", function()
      collectgarbage()
      local before = sys.descriptor_count()
      local run = process.run { "sleep", 30, input = ("x"):rep(1e6) }
      local pid = tonumber(system.printed_handles():match "%[RA%-%] process 0x%x+ sleep, pid (%d+)")
      assert.matches("%[RA%-%] pipe 0x", system.printed_handles())
      run:cancel()
      assert.equal("cancelled", failure_of(run).code)
      assert.is_nil(system.state_of(pid))
      assert.equal(before, sys.descriptor_count())
    end)

    it("keeps the loop alive, and is reaped, though nobody holds it", function()
      local pid = process.spawn({ "sleep", 0.05 }).pid
      collectgarbage()
      ev.run()
      assert.is_nil(system.state_of(pid))
    end)

    it("keeps nothing alive once it is unref'd, and is still reaped", function()
      local child = process.spawn { "sleep", 30, stdout = "pipe" }
      local waiting = ev.spawn(await, ev.await_all { child:wait(), child.stdout:read() })
      assert.equal(child, child:unref())
      assert.is_false((ev.step()))
      assert.matches("%[%-A%-%] process", system.printed_handles())
      child:kill()
      expect_reaped(child.pid)
      assert.same({ signal = "TERM" }, await(waiting)[1])
      await(child:close())
    end)

    it("rejects a wait if somebody else has reaped it", function()
      local err = ev.exclusive(function()
        local child = process.spawn { "true" }
        sys.waitpid(child.pid)
        return failure_of(child:wait())
      end)
      assert.equal("ECHILD", err.code)
    end)

    it("is ended by debug.reset", function()
      local source = [[
        local child = require("evloop.process").spawn { "sleep", 30, stdout = "pipe" }
        require("evloop.debug").reset()
        print(io.open("/proc/" .. child.pid) == nil, (ev.step()))
      ]]
      assert.equal("true\tfalse\n", (programs.output(source, mode)))
    end)

    it("is ended and reaped as the state closes", function()
      local source = [[
        local process = require "evloop.process"
        print(process.spawn({ "sleep", 30, stdin = "pipe" }).pid)
        print(process.spawn({ "sleep", 30, group = true }):unref().pid)
      ]]
      local stdout, stderr = programs.output(source, mode)
      assert.equal("", stderr)
      local first, second = stdout:match "^(%d+)\n(%d+)\n$"
      assert.is_nil(system.state_of(first))
      assert.is_nil(system.state_of(second))
    end)

    it("gets its queued input, and lives on, after os.exit", function()
      local dir <close> = folder()
      local source = [[
        local script = "wc -c >part && mv part count"
        local process = require "evloop.process"
        local child = process.spawn { "sh", "-c", script, cwd = dir, stdin = "pipe" }
        child.stdin:write(("x"):rep(1e6))
        os.exit(0)
      ]]
      programs.output(dir:script(source), mode)
      system.eventually(function()
        return pcall(dir.get, dir, "count")
      end)
      assert.equal(1e6, tonumber(dir:get "count"))
    end)

    it("survives finalisers that close it", function()
      local child
      system.with_meddling_finalisers(function()
        local _ = child and child:close()
      end, function()
        for _ = 1, 40 do
          child = process.spawn { "true", stdout = "pipe" }
          local exits = await(ev.await_all { child:wait(), child:wait(), child:close() })
          assert.same(exits[1], exits[3])
          assert.is_nil(system.state_of(child.pid))
        end
      end)
    end)
  end)
end)

describe("a process #unix", function()
  it("is left alone when the child of a fork closes the state", function()
    local stdout = programs.output [[
      local process = require "evloop.process"
      local child <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      local fork = sys.fork()
      if fork == 0 then
        sys.alarm(20)
        os.exit(0, true)
      end
      sys.waitpid(fork)
      child.stdin:write "alive\n"
      print(ev.await(child.stdout:read_line()))
    ]]
    assert.equal("alive\n", stdout)
  end)
end)
