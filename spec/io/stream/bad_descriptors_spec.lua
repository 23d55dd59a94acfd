local descriptors = require "spec.support.descriptors"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sys = require "sys"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn

-- "ready", or the code of the error.
local function outcome(promise)
  local ok, err = pcall(await, ev.timeout(promise, 5000))
  return ok and "ready" or err.code
end

-- A task that the poller is already watching `fd` for.
local function watch(fd)
  local task = spawn(await, ev.readable(fd))
  await(sleep(5))
  return task
end

-- Puts the read end of a new pipe in the place of `fd`, and returns the write end.
local function reuse(fds, fd)
  local reader, writer = fds:pipe()
  sys.dup2(reader, fd)
  fds:close(reader)
  return writer
end

-- For a waiter whose descriptor was swapped, either answer is a fair one; hanging is not.
local function assert_released(task)
  local result = outcome(task)
  assert(result == "ready" or result == "EBADF", result)
end

local function assert_loop_sleeps()
  local began = os.clock()
  await(sleep(100))
  assert.is_true(os.clock() - began < 0.03)
end

describe("waiting for a descriptor #unix", function()
  helpers.each_mode(function()
    it("raises at once for what is no descriptor", function()
      local closed = io.tmpfile()
      closed:close()
      for _, wait in ipairs { ev.readable, ev.writable } do
        helpers.failure_of(wait)
        for _, argument in ipairs { "stdin", {}, 1.5, true, closed } do
          assert.is_string(helpers.failure_of(wait, argument))
        end
      end
    end)

    it("rejects with EBADF when it is not open", function()
      local fds <close> = descriptors()
      local reader = fds:pipe()
      fds:close(reader)
      assert.equal("EBADF", outcome(ev.readable(reader)))
      assert.equal("EBADF", outcome(ev.writable(reader)))
    end)

    it("fails for a number that no descriptor could have", function()
      for _, fd in ipairs { -1, 1 << 30, 1 << 32, math.maxinteger, math.mininteger } do
        local accepted, result = pcall(ev.readable, fd)
        if accepted then
          local code = outcome(result)
          assert(code == "EBADF" or code == "limit", ("%d: %s"):format(fd, code))
        else
          assert.matches("bad argument #1", result)
        end
      end
    end)

    it(
      'works past FD_SETSIZE, except with select, which rejects with "limit" #many_descriptors',
      function()
        assert(sys.allow_descriptors(2048))
        local fds <close> = descriptors()
        local reader, writer = fds:pipe()
        local task = watch(fds:own(sys.dup(reader, 1500)))
        sys.write(writer, "x")
        assert.equal(ev.build.poller == "select" and "limit" or "ready", outcome(task))
      end
    )

    describe("that is closed behind the loop's back", function()
      it("rejects each of its waiters with EBADF, and no other", function()
        local fds <close> = descriptors()
        local doomed = fds:pipe()
        local reader, writer = fds:pipe()
        local first, second, bystander = watch(doomed), watch(doomed), watch(reader)
        fds:close(doomed)
        assert.equal("EBADF", outcome(first))
        assert.equal("EBADF", outcome(second))
        assert.equal("pending", bystander:state())
        sys.write(writer, "x")
        assert.equal("ready", outcome(bystander))
      end)

      it("rejects when nothing else would wake the loop", function()
        local source = [[
          local ev, sys = require "evloop", require "sys"
          local reader = sys.pipe()
          local task = ev.spawn(ev.await, ev.readable(reader))
          ev.await(ev.sleep(5))
          sys.close(reader)
          print(select(2, pcall(ev.await, task)).code)
        ]]
        local mode = ev.event_loop_running() and "background" or "cooperative"
        assert.same(
          { 0, "EBADF\n", "" },
          { helpers.run_lua(source, { mode = mode, timeout = 10 }) }
        )
      end)

      it("rejects when a task closes it well into the wait", function()
        local fds <close> = descriptors()
        local reader = fds:pipe()
        local task = watch(reader)
        sleep(150):next(function()
          fds:close(reader)
        end)
        assert.equal("EBADF", outcome(task))
      end)

      it("can still be cancelled", function()
        local fds <close> = descriptors()
        local reader = fds:pipe()
        local task = watch(reader)
        ev.exclusive(function()
          fds:close(reader)
          task:cancel()
        end)
        assert.equal("cancelled", outcome(task))
      end)

      it("does not make the loop spin when a duplicate of it is ready", function()
        local fds <close> = descriptors()
        local reader, writer = fds:pipe()
        fds:own(sys.dup(reader))
        local task = watch(reader)
        fds:close(reader)
        sys.write(writer, "x")
        assert_released(task)
        assert_loop_sleeps()
      end)
    end)

    describe("whose number is reused", function()
      it("watches the new one after a finished wait", function()
        local fds <close> = descriptors()
        local reader, writer = fds:pipe()
        for _ = 1, 3 do
          local task = watch(reader)
          assert.equal("pending", task:state())
          sys.write(writer, "x")
          assert.equal("ready", outcome(task))
          writer = reuse(fds, reader)
        end
      end)

      it("watches the new one though the old one still has a waiter", function()
        local fds <close> = descriptors()
        local reader = fds:pipe()
        local old = watch(reader)
        local writer = reuse(fds, reader)
        local new = watch(reader)
        sys.write(writer, "x")
        assert.equal("ready", outcome(new))
        assert_released(old)
      end)

      it("does not leave the old waiter hanging", function()
        local fds <close> = descriptors()
        local reader = fds:pipe()
        local old = watch(reader)
        sys.write(reuse(fds, reader), "x")
        assert_released(old)
      end)

      it("does not take a duplicate of the old one for the new one", function()
        local fds <close> = descriptors()
        local reader, old_writer = fds:pipe()
        fds:own(sys.dup(reader))
        local old = watch(reader)
        local writer = ev.exclusive(function()
          local replacement = reuse(fds, reader)
          old:cancel()
          return replacement
        end)
        assert.equal("cancelled", outcome(old))
        local new = watch(reader)
        sys.write(old_writer, "x")
        assert_loop_sleeps()
        assert.equal("pending", new:state())
        sys.write(writer, "x")
        assert.equal("ready", outcome(new))
      end)
    end)
  end)
end)
