local busy = require "spec.support.busy"
local descriptors = require "spec.support.descriptors"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sys = require "sys"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn

local soon = helpers.soon

local function assert_waiting(task)
  await(sleep(10))
  assert.equal("pending", task:state())
end

local function fill(fd)
  local block = ("x"):rep(4096)
  repeat
  until not sys.write(fd, block)
end

local function drain(fd)
  repeat
  until not sys.read(fd)
end

describe("readable and writable #unix", function()
  helpers.each_mode(function()
    it("fulfil with no values when the descriptor is ready already, and take nothing", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      assert.equal(0, select("#", soon(ev.writable(writer))))
      sys.write(writer, "kept")
      assert.equal(0, select("#", soon(ev.readable(reader))))
      assert.equal(0, select("#", soon(ev.readable(reader))))
      assert.equal("kept", sys.read(reader))
    end)

    it("wait for bytes to read, each time", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      for _, word in ipairs { "one", "two" } do
        local task = spawn(await, ev.readable(reader))
        assert_waiting(task)
        sys.write(writer, word)
        soon(task)
        assert.equal(word, sys.read(reader))
      end
    end)

    it("wait for room to write", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      fill(writer)
      local task = spawn(await, ev.writable(writer))
      assert_waiting(task)
      drain(reader)
      soon(task)
      assert.equal(1, sys.write(writer, "x"))
    end)

    it("fulfil when the other end is closed", function()
      local fds <close> = descriptors()
      local reader, its_writer = fds:pipe()
      local its_reader, writer = fds:pipe()
      fill(writer)
      local both = spawn(await, ev.await_all { ev.readable(reader), ev.writable(writer) })
      assert_waiting(both)
      fds:close(its_writer)
      fds:close(its_reader)
      soon(both)
      assert.equal("", sys.read(reader))
    end)

    it("keep the two directions of one socket apart", function()
      local fds <close> = descriptors()
      local near, far = fds:socketpair()
      fill(near)
      local reading, writing = spawn(await, ev.readable(near)), spawn(await, ev.writable(near))
      assert_waiting(writing)
      drain(far)
      soon(writing)
      assert_waiting(reading)
      sys.write(far, "x")
      soon(reading)
    end)

    it("wake every waiter on a descriptor, in the order they came", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      local woken, tasks = {}, {}
      for i = 1, 5 do
        tasks[i] = spawn(function()
          await(ev.readable(reader))
          woken[#woken + 1] = i
        end)
      end
      sys.write(writer, "x")
      soon(ev.await_all(tasks))
      assert.same({ 1, 2, 3, 4, 5 }, woken)
    end)

    it("go on for the other waiters when one is cancelled", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      local cancelled = ev.readable(reader)
      local leaving, staying = spawn(await, cancelled), spawn(await, ev.readable(reader))
      assert_waiting(staying)
      cancelled:cancel()
      assert.equal("cancelled", helpers.failure_of(leaving).code)
      sys.write(writer, "x")
      soon(staying)
    end)

    it("wake only the waiter whose descriptor is ready, among many", function()
      local fds <close> = descriptors()
      local writers, tasks, woken, expected = {}, {}, {}, {}
      for i = 1, 100 do
        local reader, writer = fds:pipe()
        writers[i] = writer
        tasks[i] = spawn(function()
          await(ev.readable(reader))
          woken[#woken + 1] = i
        end)
      end
      for step = 1, 100 do
        expected[step] = step * 37 % 100 + 1
        sys.write(writers[expected[step]], "x")
        soon(tasks[expected[step]])
      end
      assert.same(expected, woken)
    end)

    it("can lose a race, and be awaited again", function()
      local fds <close> = descriptors()
      local quiet, quiet_writer = fds:pipe()
      local loud, loud_writer = fds:pipe()
      local loser = ev.readable(quiet)
      sys.write(loud_writer, "x")
      assert.equal("loud", soon(ev.first { quiet = loser, loud = ev.readable(loud) }))
      assert.is_false((ev.step()))
      sys.write(quiet_writer, "x")
      soon(loser)
    end)

    it("can time out", function()
      local fds <close> = descriptors()
      assert.equal("timeout", helpers.failure_of(ev.timeout(ev.readable((fds:pipe())), 5)).code)
    end)

    it("keep the loop alive only while awaited", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      local readiness = ev.readable(reader)
      assert.is_false((ev.step()))
      local task = spawn(await, readiness)
      assert.is_true((ev.step()))
      sys.write(writer, "x")
      ev.run()
      assert.equal("fulfilled", task:state())
    end)

    it("are served while other tasks are always ready", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      local reading = spawn(await, ev.readable(reader))
      local deadline = busy.deadline()
      local state = await(spawn(function()
        sys.write(writer, "x")
        while reading:state() == "pending" and sys.now() < deadline do
          coroutine.yield()
        end
        return reading:state()
      end))
      assert.equal("fulfilled", state)
    end)

    it("carry a megabyte between two tasks", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      local sent, received = ("0123456789abcdef"):rep(65536), {}
      spawn(function()
        local offset = 0
        while offset < #sent do
          await(ev.writable(writer))
          offset = offset + sys.write(writer, sent:sub(offset + 1, offset + 50000))
        end
        fds:close(writer)
      end)
      repeat
        soon(ev.readable(reader))
        received[#received + 1] = assert(sys.read(reader), "woken with nothing to read")
      until received[#received] == ""
      assert.is_true(sent == table.concat(received))
    end)

    it("take a Lua file, and leave its descriptor blocking", function()
      local child <close> = assert(io.popen "sleep 0.02; echo first; sleep 0.02; echo second")
      soon(ev.readable(child))
      assert.equal("first\nsecond\n", child:read "a")
    end)

    it("find a regular file ready", function()
      local file <close> = io.tmpfile()
      assert.equal(0, select("#", soon(ev.readable(file))))
      assert.equal(0, select("#", soon(ev.writable(file))))
    end)
  end)

  helpers.in_mode("background", function()
    it("wake a task while main code is busy", function()
      local fds <close> = descriptors()
      local near, far = fds:socketpair()
      local echo = spawn(function()
        for _ = 1, 20 do
          await(ev.readable(far))
          sys.write(far, sys.read(far))
        end
      end)
      for round = 1, 20 do
        sys.write(near, tostring(round))
        local reply
        busy.wait(function()
          reply = sys.read(near)
          return reply
        end)
        assert.equal(tostring(round), reply)
      end
      soon(echo)
    end)

    it("go on waiting when the thread is stopped, or started", function()
      local fds <close> = descriptors()
      local reader, writer = fds:pipe()
      for _, switch in ipairs { ev.event_loop_stop, ev.event_loop_start } do
        local task = spawn(await, ev.readable(reader))
        assert_waiting(task)
        switch()
        sys.write(writer, "x")
        soon(task)
        assert.equal("x", sys.read(reader))
      end
    end)
  end)
end)
