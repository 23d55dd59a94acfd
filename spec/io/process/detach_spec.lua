-- Children that outlive the script.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local system = require "spec.support.system"

local await = ev.await

-- Reads Linux's /proc.
local function session_of(pid)
  local file <close> = assert(io.open("/proc/" .. pid .. "/stat"))
  return tonumber(file:read("a"):match "%) %a %d+ %d+ (%d+)")
end

helpers.each_mode(function(mode)
  describe("a detached child #unix", function()
    it("has its own session, survives a time-out, and is ended by close", function()
      for _, group in ipairs { false, true } do
        local child <close> = process.spawn { "sleep", 30, detach = true, group = group }
        assert.equal(child.pid, session_of(child.pid))
        assert.equal("timeout", helpers.failure_of(ev.timeout(child:wait(), 1)).code)
        assert.is_true(child:kill "kill")
        assert.same({ signal = "KILL" }, await(child:wait()))
      end
      local child = process.spawn { "sleep", 30, detach = true }
      assert.same({ signal = "TERM" }, await(child:close()))
    end)

    it("can be run to its end", function()
      assert.equal("hi\n", await(process.run { "echo", "hi", detach = true }).stdout)
    end)

    it("does not keep the loop alive, and outlives the script as others do not", function()
      local source = [[
        local process = require "evloop.process"
        local detached =
          process.spawn { "sleep", 40, detach = true, stdout = "null", stderr = "null" }
        ev.run()
        ev.spawn(ev.await, detached:wait())
        print(detached.pid, process.spawn({ "sleep", 40 }).pid)
      ]]
      local detached, other = programs.output(source, mode):match "^(%d+)\t(%d+)\n$"
      local survived = not system.has_ended(detached)
      os.execute("kill " .. detached)
      assert.is_true(survived)
      assert.is_true(system.has_ended(other))
    end)
  end)
end)
