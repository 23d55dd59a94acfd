local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"

local await, failure_of = ev.await, helpers.failure_of

helpers.each_mode(function(mode)
  describe("fs", function()
    it("refuses an option that a function does not have", function()
      local dir <close> = folder()
      local path = dir:put("file", "kept")
      local second =
        { read_file = 9, write_file = "", open = "w", rename = path, stat = {}, mkdir = {} }
      for name in ("read_file write_file open stat list mkdir rename remove"):gmatch "%S+" do
        for _, option in ipairs { { force = true }, "force" } do
          local err = failure_of(fs[name], path, second[name] or option, option)
          assert.matches("unknown option 'force'", err)
        end
      end
      assert.matches("unknown option 'deep'", failure_of(fs.watch, path, { deep = true }))
      assert.equal("kept", dir:get "file")
    end)

    it("stats #unix", function()
      local dir <close> = folder()
      dir:put("file", "12345")
      dir:shell "chmod 640 file && touch -d @1000000000.5 file && ln -s file link"
      local expected = {
        type = "file",
        size = 5,
        mode = tonumber("640", 8),
        modified = 1000000000.5,
        inode = tonumber(dir:shell "stat -c %i file"),
      }
      local status = await(fs.stat(dir / "link"))
      assert.near(tonumber(dir:shell "stat -c %Z file") + 0.5, status.changed, 0.5)
      expected.changed = status.changed
      assert.same(expected, status)
      assert.equal("directory", await(fs.stat(dir.path)).type)
      assert.equal("device", await(fs.stat "/dev/null").type)
    end)

    it("stats an open file, after its queued writes", function()
      local dir <close> = folder()
      local file = await(fs.open(dir / "file", "w"))
      file:write "12345"
      local status = await(file:stat())
      assert.same({ "file", 5 }, { status.type, status.size })
      await(file:close())
      assert.equal(await(fs.stat(dir / "file")).inode, status.inode)
      assert.equal("closed", failure_of(file:stat()).code)
    end)

    it("stats an open file whose path has been given to another #unix", function()
      local dir <close> = folder()
      local file <close> = await(fs.open(dir:put("file", "old")))
      assert(os.rename(dir:put("other", "longer"), dir / "file"))
      assert.equal(3, await(file:stat()).size)
      assert.equal("old", await(file:read_all()))
    end)

    it("lists names in order #unix", function()
      local dir <close> = folder()
      assert.same({}, await(fs.list(dir.path)))
      dir:shell "touch b .hidden 'a b' C"
      assert.same({ ".hidden", "C", "a b", "b" }, await(fs.list(dir.path)))
    end)

    it("lists a large directory over several turns, and can stop between them #unix", function()
      local dir <close> = folder()
      dir:shell "seq 10001 15000 | xargs touch"
      local function after_one_turn()
        local listing = fs.list(dir.path)
        local count = collectgarbage "count"
        collectgarbage "stop"
        repeat
          ev.step()
        until collectgarbage "count" > count + 64 or listing:state() ~= "pending"
        collectgarbage "restart"
        return listing
      end
      if mode == "cooperative" then
        local listing = after_one_turn()
        assert.equal("pending", listing:state())
        listing:cancel()
      end
      local names = await(fs.list(dir.path))
      assert.equal(5000, #names)
      for i, name in ipairs(names) do
        assert(name == tostring(10000 + i))
      end
    end)

    it(
      "tells of a worker's failed change as the process exits, unless it was seen #threads",
      function()
        local dir <close> = folder()
        local source = dir:script([[local ev, worker = require "evloop", require "evloop.worker"
          worker.pool(1):work(function()
            local ev, fs = require "evloop", require "evloop.fs"
            local seen = fs.write_file(dir .. "/no/seen", "")
            local settled = fs.write_file(dir .. "/no/settled", "")
            while seen:state() == "pending" or settled:state() == "pending" do
              ev.await(ev.sleep(1))
            end
            pcall(ev.await, seen)
            pcall(ev.await, fs.write_file(dir .. "/no/awaited", ""))
            fs.write_file(dir .. "/no/undelivered", "")
            io.open(dir .. "/ready", "w"):close()
            while true do end
          end)
          repeat ev.await(ev.sleep(1)) until io.open(dir .. "/ready")
          os.exit(0)]])
        local _, _, output = helpers.run_lua(source)
        assert.equal("settled undelivered ", (output:gsub("[^\n]*no/(%a+)[^\n]*\n", "%1 ")))
      end
    )

    it("exits while workers go on opening files and failing to change them #threads", function()
      local dir <close> = folder()
      local source = dir:script([[local ev, worker = require "evloop", require "evloop.worker"
        worker.pool(1):work(function()
          local ev, fs = require "evloop", require "evloop.fs"
          while true do
            local file <close> = ev.await(fs.open(dir .. "/ready", "a"))
            pcall(ev.await, fs.mkdir(dir .. "/no/such"))
          end
        end)
        repeat ev.await(ev.sleep(5)) until io.open(dir .. "/ready")
        os.exit(7)]])
      assert.equal(7, (helpers.run_lua(source)))
    end)

    it("makes directories, with their parents if asked #unix", function()
      local dir <close> = folder()
      await(fs.mkdir(dir / "a"))
      assert.equal("EEXIST", failure_of(fs.mkdir(dir / "a")).code)
      assert.equal("ENOENT", failure_of(fs.mkdir(dir / "a/b/c")).code)
      for _ = 1, 2 do
        await(fs.mkdir(dir / "a/b//c/", { parents = true }))
      end
      assert.same({ "c" }, await(fs.list(dir / "a/b")))
      assert.equal("EEXIST", failure_of(fs.mkdir(dir:put("file", ""), { parents = true })).code)
      assert.equal("ENOTDIR", failure_of(fs.mkdir(dir / "file/x/y", { parents = true })).code)
    end)

    it("renames, and removes files and empty directories", function()
      local dir <close> = folder()
      await(fs.mkdir(dir / "sub"))
      await(fs.rename(dir:put("file", "moved"), dir / "sub/file"))
      assert.equal("moved", dir:get "sub/file")
      assert.equal("ENOTEMPTY", failure_of(fs.remove(dir / "sub")).code)
      await(fs.remove(dir / "sub/file"))
      await(fs.remove(dir / "sub"))
      assert.same({}, await(fs.list(dir.path)))
    end)

    it("rejects with the code and the path when a file is missing", function()
      local dir <close> = folder()
      local path = dir / "no/such"
      local second = { write_file = "content", rename = dir / "other" }
      for name in ("read_file write_file open stat list mkdir rename remove"):gmatch "%S+" do
        local err = failure_of(fs[name](path, second[name]))
        assert.equal("ENOENT", err.code)
        assert.matches(path, tostring(err), 1, true)
      end
    end)

    it("rejects a file of the wrong type", function()
      local dir <close> = folder()
      assert.equal("EISDIR", failure_of(fs.read_file(dir.path)).code)
      assert.equal("EISDIR", failure_of(fs.write_file(dir.path, "")).code)
      assert.equal("ENOTDIR", failure_of(fs.list(dir:put("file", ""))).code)
    end)

    it("reports a failure that nobody awaits", function()
      local dir <close> = folder()
      local reports <close> = helpers.collect_reports()
      fs.remove(dir / "missing")
      ev.run()
      assert.equal(1, #reports)
      assert.equal("ENOENT", reports[1].err.code)
    end)

    it("raises at once on misuse", function()
      local dir <close> = folder()
      local path = dir / "file"
      assert.matches("string expected", failure_of(fs.read_file))
      assert.matches("zero", failure_of(fs.remove, path .. "\0x"))
      assert.matches("zero", failure_of(fs.rename, path, path .. "\0x"))
      assert.matches("limit", failure_of(fs.read_file, path, -1))
      assert.matches("string expected", failure_of(fs.write_file, path, {}))
      assert.matches("invalid option", failure_of(fs.open, path, "rw"))
      assert.matches("parent", failure_of(fs.mkdir, path, { parent = true }))
    end)
  end)
end)
