local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local sys = require "sys"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

helpers.each_mode(function()
  describe("a stream from fs.open", function()
    it("reads in every way", function()
      local dir <close> = folder()
      local file <close> = await(fs.open(dir:put("file", "one\r\n1234key=rest\nof it")))
      assert.equal("one", await(file:read_line()))
      assert.equal("1234", await(file:read_exactly(4)))
      assert.equal("key", await(file:read_until "="))
      assert.equal("re", await(file:read(2)))
      assert.equal("st\nof it", await(file:read_all()))
      assert.is_nil(await(file:read()))
    end)

    it("writes many lines in order, and reads them back", function()
      local dir <close> = folder()
      local padding = ("."):rep(500)
      ev.run(function()
        local file <close> = await(fs.open(dir / "file", "w"))
        for i = 1, 5000 do
          await(file:write(i, padding, "\n"))
        end
      end)
      local file <close> = await(fs.open(dir / "file"))
      local count = 0
      for line in file:lines() do
        count = count + 1
        assert(line == count .. padding, line)
      end
      assert.equal(5000, count)
    end)

    it("truncates, appends, or insists on a new file", function()
      local dir <close> = folder()
      local steps = { { "x", "first", "first" }, { "a", "+", "first+" }, { "w", "2", "2" } }
      for _, step in ipairs(steps) do
        local file <close> = await(fs.open(dir / "file", step[1]))
        file:write(step[2])
        await(file:flush())
        assert.equal(step[3], dir:get "file")
      end
      assert.equal("EEXIST", failure_of(fs.open(dir / "file", "x")).code)
    end)

    it("goes only one way", function()
      local dir <close> = folder()
      local writer <close> = await(fs.open(dir / "file", "w"))
      local reader <close> = await(fs.open(dir / "file"))
      assert.matches("only for writing", failure_of(writer.read, writer))
      assert.matches("only for reading", failure_of(reader.write, reader, "x"))
    end)

    it("rejects its close when the disk is full", function()
      local file = await(fs.open("/dev/full", "a"))
      file:write "lost"
      local err = failure_of(file:close())
      assert.equal("ENOSPC", err.code)
      assert.equal(4, err.undelivered)
    end)

    it("rejects a read that fails #unix", function()
      local dir <close> = folder()
      local file <close> = await(fs.open(dir.path))
      assert.equal("EISDIR", failure_of(file:read()).code)
    end)

    it("shows in print_handles until it is closed #unix", function()
      local file = await(fs.open "/dev/null")
      assert.matches("%[R%-%-%] file 0x", system.printed_handles())
      await(file:close())
      assert.not_matches("%] file 0x", system.printed_handles())
    end)

    it("leaves no descriptor when it is dropped, aborted or cancelled #unix", function()
      local dir <close> = folder()
      collectgarbage()
      local before = sys.descriptor_count()
      ev.run(function()
        for _ = 1, 20 do
          await(fs.open(dir / "file", "w"))
          local file = await(fs.open(dir / "file", "w"))
          file:write(("x"):rep(200000))
          file:abort()
          fs.open(dir / "file"):cancel()
        end
      end)
      system.eventually(function()
        collectgarbage()
        return sys.descriptor_count() <= before
      end)
    end)

    local function open_fifo(dir)
      dir:shell "mkfifo fifo"
      local writer = assert(io.open(dir / "fifo", "r+"))
      writer:setvbuf "no"
      return await(fs.open(dir / "fifo")), writer
    end

    it("keeps what a read that timed out brings #unix", function()
      local dir <close> = folder()
      local reader <close>, writer = open_fifo(dir)
      assert.equal("timeout", failure_of(ev.timeout(reader:read_line(), 10)).code)
      writer:write("late\n"):close()
      assert.equal("late", await(reader:read_line()))
    end)

    it("takes no bytes from a FIFO once it is closed #unix", function()
      local dir <close> = folder()
      local reader, writer <close> = open_fifo(dir)
      local reading = ev.spawn(failure_of, reader:read())
      await(ev.sleep(10))
      await(reader:close())
      assert.equal("closed", await(reading).code)
      writer:write "for the next\n"
      local second <close> = await(fs.open(dir / "fifo"))
      assert.equal("for the next", await(second:read_line()))
    end)

    it("finds the end of a FIFO only after that has had a writer #unix", function()
      local dir <close> = folder()
      dir:shell "mkfifo fifo"
      local reader <close> = await(fs.open(dir / "fifo"))
      local reading = reader:read_all()
      assert.equal("pending", reading:state())
      local writer = await(fs.open(dir / "fifo", "w"))
      local content = ("x"):rep(300000)
      writer:write(content)
      assert.is_true(content == await(ev.await_all { reading, writer:close() })[1])
    end)

    it("closes a large file off the loop, also if an abort or the exit follows #unix", function()
      local dir <close> = folder()
      dir:shell "truncate -s 16M file"
      local source = [[
        local fs = require "evloop.fs"
        local function open() return ev.await(fs.open(dir .. "/file", "a")) end
        ev.run(function()
          local file, before = open(), sys.descriptor_count()
          local closing = file:close()
          print(closing:state())
          ev.await(closing)
          print(sys.descriptor_count() - before)
          file = open()
          file:close()
          file:abort()
          while sys.descriptor_count() >= before do ev.await(ev.sleep(1)) end
          file = open()
          file:write "last"
          file:close()
          os.exit(0)
        end)]]
      local stdout, stderr = programs.output(dir:script(source))
      assert.same({ "pending\n-1\n", "" }, { stdout, stderr })
      assert.equal((16 << 20) + 4, await(fs.stat(dir / "file")).size)
    end)

    it("lets the loop turn during a large read of a cached file #unix", function()
      local dir <close> = folder()
      local size = 64 << 20
      local file <close> = await(fs.open(dir:put("file", ("x"):rep(size))))
      local turns = ev.run(function()
        local reading, count = ev.spawn(await, file:read_exactly(size)), 0
        while reading:state() == "pending" do
          count = count + 1
          await(ev.sleep(0))
        end
        assert.equal(size, #await(reading))
        return count
      end)
      assert.is_true(turns >= 3, turns)
    end)
  end)
end)

describe("a file that grows", function()
  it("is read on from where its end was", function()
    local dir <close> = folder()
    local file <close> = ev.await(fs.open(dir:put("log", "first\n")))
    assert.equal("first", ev.await(file:read_line()))
    assert.is_nil(ev.await(file:read_line()))
    dir:put("log", "second\n", "ab")
    assert.equal("second", ev.await(file:read_line()))
    assert.is_nil(ev.await(file:read_line()))
  end)
end)
