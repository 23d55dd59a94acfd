local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

local function next_change(watcher)
  local change = await(ev.timeout(watcher:receive(), 20000))
  return change and change.event .. " " .. change.name
end

helpers.each_mode(function(mode)
  describe("fs.watch #unix", function()
    it("tells of entries that are created, changed and removed, and then of the end", function()
      local dir <close> = folder()
      dir:shell "mkdir sub"
      local watcher <close> = fs.watch(dir / "sub")
      dir:put("sub/file", "")
      assert.equal("created file", next_change(watcher))
      dir:put("sub/file", "more", "a")
      assert.equal("changed file", next_change(watcher))
      dir:shell "rm -r sub"
      assert.equal("removed file", next_change(watcher))
      assert.is_nil(next_change(watcher))
      assert.is_nil(next_change(watcher))
    end)

    it("follows one file across its replacement, and ignores its neighbours", function()
      local dir <close> = folder()
      dir:shell "mkdir sub"
      local watcher <close> = fs.watch(dir:put("sub/file", "old"))
      dir:put("sub/neighbour", "x")
      await(fs.write_file(dir / "sub/file", "new"))
      assert.matches("^c%a+ file$", next_change(watcher))
      dir:put("sub/file", "er", "a")
      assert.equal("changed file", next_change(watcher))
      dir:shell "rm -r sub"
      assert.equal("removed file", next_change(watcher))
      assert.is_nil(next_change(watcher))
    end)

    it("loses nothing to a time-out, nor in a burst", function()
      local dir <close> = folder()
      local watcher <close> = fs.watch(dir.path)
      assert.equal("timeout", failure_of(ev.timeout(watcher:receive(), 5)).code)
      dir:shell "mkdir $(seq 400)"
      local seen, expected = {}, {}
      for i = 1, 400 do
        expected["created " .. i] = true
        seen[next_change(watcher)] = true
      end
      assert.same(expected, seen)
    end)

    it("rejects its receivers once it is closed", function()
      local dir <close> = folder()
      local watcher = fs.watch(dir.path)
      local waiting = ev.spawn(failure_of, watcher:receive())
      watcher:close()
      watcher:close()
      assert.equal("closed", await(waiting).code)
      assert.equal("closed", failure_of(watcher:receive()).code)
    end)

    it("raises for a missing path", function()
      local dir <close> = folder()
      local err = failure_of(fs.watch, dir / "missing")
      assert.equal("ENOENT", err.code)
      assert.matches("cannot watch " .. dir / "missing", err.message, 1, true)
    end)

    it("keeps the loop alive only while it has a receiver and is not unref'd", function()
      local dir <close> = folder()
      local watcher <close> = fs.watch(dir.path)
      assert.is_false((ev.step()))
      ev.spawn(failure_of, watcher:receive())
      assert.is_true((ev.step()))
      assert.matches("%[RA%-%] watcher 0x%x+ /", system.printed_handles())
      assert.equal(watcher, watcher:unref())
      assert.is_false((ev.step()))
    end)

    it("is closed by the collector, and quietly with the state", function()
      local dir <close> = folder()
      local source = [[
        local fs, before = require "evloop.fs", sys.descriptor_count()
        fs.watch(dir)
        collectgarbage()
        print(sys.descriptor_count() - before)
        kept = fs.watch(dir)
      ]]
      assert.same({ "0\n", "" }, { programs.output(dir:script(source), mode) })
    end)
  end)
end)
