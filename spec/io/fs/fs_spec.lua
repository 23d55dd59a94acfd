local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

local await, failure_of = ev.await, helpers.failure_of

--- Gives a file a second name, so that write_file writes it in place.
local function link(path, name)
  local command = helpers.windows and 'mklink /h "%s" "%s" >nul' or "ln '%s' '%s'"
  assert(os.execute(helpers.windows and command:format(name, path) or command:format(path, name)))
end

helpers.each_mode(function(mode)
  describe("a file of many megabytes", function()
    it("is written and read back whole, in each way", function()
      local dir <close> = folder()
      local content = ("0123456789abc"):rep(1000001)
      await(fs.write_file(dir / "file", content))
      assert.is_true(content == dir:get "file")
      assert.is_true(content == await(fs.read_file(dir / "file")))
      local stream <close> = await(fs.open(dir / "file"))
      assert.is_true(content == await(stream:read_all()))
    end)

    it("is closed when its stream is aborted or collected #linux", function()
      local dir <close> = folder()
      dir:shell "truncate -s 16M file"
      await(fs.open(dir / "file")):abort()
      await(fs.open(dir / "file"))
      await(ev.sleep(0))
      local deadline = os.time() + 20
      while dir:shell("ls -l /proc/$PPID/fd 2>&1; true"):find(dir / "file", 1, true) do
        assert.is_true(os.time() < deadline)
        collectgarbage()
        await(ev.sleep(1))
      end
    end)
  end)

  describe("fs.read_file", function()
    it("gives any bytes, at any size", function()
      local dir <close> = folder()
      for _, content in ipairs { "", "a\0b\r\n\255", ("0123456789"):rep(300001) } do
        assert.is_true(content == await(fs.read_file(dir:put("file", content))))
      end
    end)

    it("reads a file that claims to be empty", function()
      assert.matches("^Name:", await(fs.read_file "/proc/self/status"))
    end)

    it("stops at the limit, also where there is no end", function()
      local dir <close> = folder()
      local path = dir:put("file", "12345")
      assert.equal("12345", await(fs.read_file(path, 5)))
      assert.equal("limit", failure_of(fs.read_file(path, 4)).code)
      assert.equal("limit", failure_of(fs.read_file("/dev/zero", 100000)).code)
    end)

    it("gives each of many calls its own result", function()
      local dir <close> = folder()
      local reads, expected = {}, {}
      for i = 1, 200 do
        expected[i] = tostring(i)
        reads[i] = fs.read_file(dir:put(expected[i], expected[i]))
      end
      assert.same(expected, await(ev.await_all(reads)))
    end)
  end)

  describe("fs.write_file", function()
    it(
      "makes a file as the umask says, and keeps the mode of one that it replaces #unix",
      function()
        local dir <close> = folder()
        await(fs.write_file(dir / "new", "a\0b"))
        assert.equal("a\0b", dir:get "new")
        assert.equal(await(fs.stat(dir:put("stock", ""))).mode, await(fs.stat(dir / "new")).mode)
        dir:shell "chmod 751 new"
        await(fs.write_file(dir / "new", ""))
        assert.equal("", dir:get "new")
        assert.equal(tonumber("751", 8), await(fs.stat(dir / "new")).mode)
        assert.same({ "new", "stock" }, await(fs.list(dir.path)))
      end
    )

    it("writes through links, also to a target that is not there yet #unix", function()
      local dir <close> = folder()
      dir:shell "mkdir sub && ln -s ../target sub/inner && ln -s sub/inner outer && ln -s loop loop"
      for _, content in ipairs { "first", "second" } do
        await(fs.write_file(dir / "outer", content))
        assert.equal(content, dir:get "target")
      end
      assert.equal("link", await(fs.stat(dir / "outer", { follow = false })).type)
      assert.equal("ELOOP", failure_of(fs.write_file(dir / "loop", "")).code)
    end)

    it("writes into a FIFO, and does not replace it #unix", function()
      local dir <close> = folder()
      dir:shell "mkfifo fifo"
      local reader <close> = assert(io.popen(("timeout 20 cat '%s'"):format(dir / "fifo")))
      await(fs.write_file(dir / "fifo", "through"))
      assert.equal("through", reader:read "a")
      assert.equal("fifo", await(fs.stat(dir / "fifo")).type)
    end)

    it("keeps access lists and extended attributes, and adds none #attributes", function()
      local dir <close> = folder()
      dir:shell "touch listed plain && setfacl -m u:1:rw listed && setfattr -n user.a -v b listed"
      dir:shell "setfacl -d -m u:2:rw ."
      local show = "getfacl listed plain && getfattr -d listed plain"
      local before = dir:shell(show)
      for _, name in ipairs { "listed", "plain" } do
        local inode = await(fs.stat(dir / name)).inode
        await(fs.write_file(dir / name, "new"))
        assert.equal("new", dir:get(name))
        assert.equal(not helpers.portable, inode ~= await(fs.stat(dir / name)).inode)
      end
      assert.equal(before, dir:shell(show))
    end)

    it("reaches every name of a file", function()
      local dir <close> = folder()
      link(dir:put("file", "the old content"), dir / "other")
      await(fs.write_file(dir / "file", "new"))
      assert.equal("new", dir:get "other")
    end)

    local WRITE = [[local ev, fs = require "evloop", require "evloop.fs"
      for i = 1, #arg, 2 do ev.await(fs.write_file(arg[i], arg[i + 1])) end]]

    it("writes a mounted file, also in a read-only directory #mounts", function()
      local dir <close> = folder()
      dir:put("script", WRITE)
      dir:shell [[mkdir fixed && touch mounted fixed/mounted && echo old content | tee a >b &&
        unshare -rm sh -ec 'mount --bind a mounted; mount --bind fixed fixed
          mount -o remount,bind,ro fixed; mount --bind b fixed/mounted
          "$EVLOOP_LUA" script mounted one fixed/mounted two']]
      assert.same({ "one", "two" }, { dir:get "a", dir:get "b" })
      assert.same({ "a", "b", "fixed", "mounted", "script" }, await(fs.list(dir.path)))
    end)

    it("adds to what standard output and error have had #unix", function()
      local dir <close> = folder()
      dir:put("script", WRITE .. ' io.write "3"')
      dir:put("log", "0")
      local command = '"$EVLOOP_LUA" script /dev/stdout 1 /dev/fd/1 2 '
      assert.equal("123", dir:shell(command))
      dir:shell(command .. ">>log && " .. command .. "/dev/stderr + >new 2>&1")
      assert.same({ "0123", "12+3" }, { dir:get "log", dir:get "new" })
      assert.same({ "log", "new", "script" }, await(fs.list(dir.path)))
    end)

    it("writes an open file through its descriptor's name #linux", function()
      local dir <close> = folder()
      dir:put("script", WRITE)
      dir:put("file", "the old content")
      assert.equal("new", dir:shell '("$EVLOOP_LUA" script /dev/fd/7 new && cat <&7) 7<file')
    end)

    it("replaces a file that evloop is reading, whose reader keeps the old one #windows", function()
      local dir <close> = folder()
      local path = dir:put("file", "the old content")
      local reader <close> = await(fs.open(path))
      await(fs.write_file(path, "new"))
      assert.same({ "new", "the old content" }, { dir:get "file", await(reader:read_all()) })
    end)

    it("never shows a reader a part #linux", function()
      local dir <close> = folder()
      local versions = { ("a"):rep(500000), ("b"):rep(300000) }
      local path = dir:put("file", versions[1])
      for _ = 1, 5 do
        local writes =
          ev.await_all { fs.write_file(path, versions[2]), fs.write_file(path, versions[1]) }
        repeat
          local found = dir:get "file"
          assert.is_true(found == versions[1] or found == versions[2])
          await(ev.sleep(0))
        until writes:state() ~= "pending"
        await(writes)
      end
    end)

    it("leaves the old file, and nothing else, when it fails half way #linux", function()
      local dir <close> = folder()
      dir:put("file", "good")
      dir:put(
        "script",
        [[local ev = require "evloop"
          local write = require("evloop.fs").write_file("file", ("x"):rep(1e6))
          print(select(2, pcall(ev.await, write)).code)]]
      )
      local output = dir:shell [[trap '' XFSZ && ulimit -f 64 && "$EVLOOP_LUA" script]]
      assert.equal("EFBIG\n", output)
      assert.equal("good", dir:get "file")
      assert.same({ "file", "script" }, await(fs.list(dir.path)))
    end)

    it("leaves the old file or the new when it is cancelled", function()
      local dir <close> = folder()
      dir:put("file", "good")
      local source = [[
        local write = require("evloop.fs").write_file(dir .. "/file", ("x"):rep(1e6))
        write:cancel()]]
      programs.output(dir:script(source), mode)
      assert.is_true(dir:get "file" == "good" or #dir:get "file" == 1e6)
      assert.same({ "file" }, await(fs.list(dir.path)))
    end)
  end)

  describe("changes to one path", function()
    local large = ("o"):rep(4 << 20)

    it("keep their order, however it is spelled #unix", function()
      local dir <close> = folder()
      dir:shell "mkdir sub"
      local relative = ("../"):rep(40) .. dir / "file"
      for _, path in ipairs { dir / "file", dir / "./sub/..//file", relative } do
        await(ev.await_all { fs.write_file(dir / "file", large), fs.write_file(path, "new") })
        assert.equal(3, #dir:get "file")
      end
    end)

    it("keep their order, whatever their kind", function()
      local dir <close> = folder()
      local results = await(ev.await_all {
        fs.write_file(dir / "a", large),
        fs.rename(dir / "a", dir / "b"),
        fs.mkdir(dir / "a"),
        fs.remove(dir / "b"),
        fs.open(dir / "b", "x"),
      })
      await(results[5]:close())
      assert.equal("directory", await(fs.stat(dir / "a")).type)
      assert.equal("", dir:get "b")
    end)

    it("keep their order with a stream's queued writes", function()
      local dir <close> = folder()
      local source = [[
        local fs = require "evloop.fs"
        local stream = ev.await(fs.open(dir .. "/file", "a"))
        local function queue()
          stream:write(("o"):rep(3 << 20))
          fs.write_file(dir .. "/file", "first")
          stream:write(("o"):rep(2 << 20))
          fs.write_file(dir .. "/file", "new")
          stream:write "+"
        end
      ]]
      link(dir:put("file", ""), dir / "other")
      for _, ending in ipairs {
        "queue() ev.await(stream:close()) ev.run()",
        "ev.await(ev.spawn(queue))",
        "queue() os.exit(0)",
      } do
        programs.output(dir:script(source .. ending), mode)
        assert.is_true(dir:get "file" == "new+", ending)
      end
    end)

    it("go on when the stream that they wait for is aborted", function()
      local dir <close> = folder()
      link(dir:put("file", ""), dir / "other")
      for turns = 0, 5 do
        local stream = await(fs.open(dir / "file", "w"))
        stream:write(large)
        local write = fs.write_file(dir / "file", "new")
        for _ = 1, turns do
          await(ev.sleep(0))
        end
        stream:abort()
        await(write)
        assert.is_true(dir:get "file" == "new")
      end
    end)

    it("go on when the stream that they wait for fails #linux", function()
      local stream = await(fs.open("/dev/full", "w"))
      local write = stream:write(large)
      await(await(fs.open("/dev/full", "w")):close())
      assert.equal("ENOSPC", failure_of(write).code)
      stream:abort()
    end)

    it("keep their order when one is cancelled", function()
      local dir <close> = folder()
      local source = [[
        local fs = require "evloop.fs"
        local write = fs.write_file(dir .. "/file", ("o"):rep(32 << 20))
        ev.await(ev.sleep(2))
        write:cancel()
        ev.await(fs.write_file(dir .. "/file", "new"))]]
      programs.output(dir:script(source), mode)
      assert.equal(3, #dir:get "file")
    end)
  end)

  describe("calls that wait for a FIFO #threads #unix", function()
    it("hold up no others, however many they are", function()
      local dir <close> = folder()
      dir:shell "for i in $(seq 20); do mkfifo read$i write$i open$i; done"
      local reads, writes, opens = {}, {}, {}
      for i = 1, 20 do
        reads[i] = fs.read_file(dir / ("read" .. i))
        writes[i] = fs.write_file(dir / ("write" .. i), i)
        opens[i] = fs.open(dir / ("open" .. i), "w")
      end
      assert.equal("directory", await(fs.stat(dir.path)).type)
      for i = 1, 20 do
        opens[i]:cancel()
        await(fs.write_file(dir / ("read" .. i), i))
        assert.equal(tostring(i), await(reads[i]))
        assert.equal(tostring(i), await(fs.read_file(dir / ("write" .. i))))
      end
      await(ev.await_all(writes))
    end)

    it("take nothing once they are cancelled", function()
      local dir <close> = folder()
      dir:shell "mkfifo fifo"
      local reading = fs.read_file(dir / "fifo")
      await(ev.sleep(50))
      reading:cancel()
      local content = ("0123456"):rep(100000)
      local reader <close> = await(fs.open(dir / "fifo"))
      local results = ev.await_all { reader:read_all(), fs.write_file(dir / "fifo", content) }
      assert.is_true(content == await(results)[1])
    end)
  end)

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
