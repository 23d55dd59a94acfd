local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

local await, failure_of = ev.await, helpers.failure_of

helpers.each_mode(function(mode)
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
      dir:put("file", "")
      dir:link("file", "other")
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
      dir:put("file", "")
      dir:link("file", "other")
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
end)
