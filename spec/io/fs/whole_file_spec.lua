local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

local await, failure_of = ev.await, helpers.failure_of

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
      dir:put("file", "the old content")
      dir:link("file", "other")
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
end)
