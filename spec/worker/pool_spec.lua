-- The threads that make blocking calls, and what becomes of those calls when the program ends.
local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

local FS = 'local fs = require "evloop.fs"; '

local ENDINGS = {
  ["the script ends"] = "",
  ["os.exit is called"] = "os.exit(0)",
  ["os.exit closes the state"] = "os.exit(0, true)",
  ["a task calls os.exit"] = "ev.await(ev.spawn(function() coroutine.yield(); os.exit(0) end))",
}

helpers.each_mode(function(mode)
  for when, ending in pairs(ENDINGS) do
    describe("when " .. when, function()
      it("changes to files are finished", function()
        local dir <close> = folder()
        local source = [[
          local log = ev.await(fs.open(dir .. "/log", "w"))
          log:write(("x"):rep(3e6), "end")
          for i = 1, 20 do fs.write_file(dir .. "/" .. i, "whole") end
        ]]
        local _, stderr = programs.output(dir:script(FS .. source .. ending), mode)
        assert.equal("", stderr)
        assert.equal(3e6 + 3, #dir:get "log")
        for i = 1, 20 do
          assert.equal("whole", dir:get(i))
        end
      end)

      it("a call that waits for a FIFO does not hold it up #threads #unix", function()
        local dir <close> = folder()
        dir:shell "mkfifo fifo"
        local source = 'fs.read_file(dir .. "/fifo"); ev.await(ev.sleep(20)); '
        local _, stderr = programs.output(dir:script(FS .. source .. ending), mode)
        assert.equal("", stderr)
      end)
    end)
  end

  it("tells, once, of a change that fails as the program ends", function()
    local dir <close> = folder()
    for _, ending in ipairs { "", "os.exit(0)" } do
      local source = 'ev.exclusive(function() fs.remove(dir .. "/missing"); %s end)'
      local _, stderr = programs.output(dir:script(FS .. source:format(ending)), mode)
      assert.equal(1, select(2, stderr:gsub("cannot remove", "")))
    end
  end)

  it("survives finalisers that cancel its calls", function()
    local dir <close> = folder()
    dir:put("file", "content")
    local calls, outcomes = {}, {}
    system.with_meddling_finalisers(function()
      for _, call in ipairs(calls) do
        call:cancel()
      end
    end, function()
      for _ = 1, 300 do
        calls = { fs.list(dir.path), fs.read_file(dir / "file"), fs.stat(dir.path) }
        for _, result in ipairs(await(ev.await_all_settled(calls))) do
          outcomes[result.status == "fulfilled" or result.value.code] = true
        end
      end
    end)
    outcomes.cancelled = nil
    assert.same({ [true] = true }, outcomes)
  end)

  it(
    "goes on with timers and other files while a call is stuck, and shows that call #threads #unix",
    function()
      local dir <close> = folder()
      dir:shell "mkfifo fifo"
      local stuck = fs.read_file(dir / "fifo")
      await(ev.sleep(5))
      assert.equal("fifo", await(fs.stat(dir / "fifo")).type)
      assert.matches("%[RA%-%] read 0x[^\n]*/fifo", system.printed_handles())
      dir:put("fifo", "at last")
      assert.equal("at last", await(stuck))
    end
  )

  it("never makes a call that was cancelled while it waited for its turn #threads #unix", function()
    local dir <close> = folder()
    dir:shell "mkfifo fifo"
    local stuck = fs.write_file(dir / "fifo", "first")
    local renaming = fs.rename(dir:put("file", "kept"), dir / "fifo")
    assert.equal("timeout", failure_of(ev.timeout(renaming, 10)).code)
    assert.equal("first", await(fs.read_file(dir / "fifo")))
    await(stuck)
    await(fs.remove(dir / "fifo"))
    assert.equal("kept", await(fs.read_file(dir / "file")))
  end)
end)

describe("the pool", function()
  it("lets a host close the state after the exit handlers have run #unix", function()
    local dir <close> = folder()
    local source = [[
      local ev, fs = require "evloop", require "evloop.fs"
      log = ev.await(fs.open(dir .. "/log", "w"))
      reader = ev.await(fs.open "/dev/null")
      reader:read():state()
      write = fs.write_file(dir .. "/file", "whole")
      ev.spawn(function()
        local _ <close> = setmetatable({}, { __close = function() write:cancel() end })
        ev.await(ev.promise())
      end):unref()
      log:write "entry"
    ]]
    assert.equal("closed\n", programs.host_script_output("late_close", dir:script(source)))
    assert.equal("whole", dir:get "file")
    assert.equal("entry", dir:get "log")
  end)

  it(
    "starts no thread before its first call, and one for calls that come one by one #threads",
    function()
      local stdout = programs.output(FS .. [[
      local function own_threads()
        local count = sys.thread_count()
        return count - (count > 1 and os.getenv "EVLOOP_SANITIZE" == "thread" and 1 or 0)
      end
      print(own_threads())
      for _ = 1, 200 do ev.await(fs.stat "/") end
      print(own_threads())
    ]])
      assert.equal("1\n2\n", stdout)
    end
  )

  it(
    "leaves no thread or descriptor of a call that waits as the state closes #threads #unix",
    function()
      local dir <close> = folder()
      dir:shell "mkfifo fifo"
      local stdout, stderr = programs.output(dir:script [[
      local sys = require "sys"
      local threads = os.getenv "EVLOOP_SANITIZE" == "thread" and 2 or 1
      last = setmetatable({}, { __gc = function()
        while sys.thread_count() > threads do sys.sleep(1) end
        local open = io.popen("ls -l /proc/$PPID/fd"):read "a"
        print(select(2, open:gsub("/fifo", "")), select(2, pcall(ev.now)).code)
      end })
      require("evloop.fs").read_file(dir .. "/fifo")
      ev.await(ev.spawn(function() ev.await(ev.sleep(200)) end))
    ]])
      assert.equal("", stderr)
      assert.equal("0\tclosed\n", stdout)
    end
  )
end)
