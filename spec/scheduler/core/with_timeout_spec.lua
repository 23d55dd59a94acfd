local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sockets = require "spec.support.sockets"

local await, with_timeout = ev.await, ev.with_timeout
local failure_of, on_close = helpers.failure_of, helpers.on_close

local LONG = 60000

local function hang()
  await(ev.sleep(LONG))
end

local function times_out(...)
  local err = failure_of(with_timeout, ...)
  assert.equal("timeout", err.code, tostring(err))
  return err
end

-- Hangs, and notes the end of a clean-up that takes a while.
local function hang_and_clean_up(log)
  local _ <close> = on_close(function()
    ev.shield(await, ev.sleep(3))
    log[#log + 1] = "cleaned up"
  end)
  hang()
end

describe("with_timeout", function()
  helpers.each_mode(function()
    helpers.each_caller(function(it)
      it("passes arguments and results on, nils and promises too", function()
        local function echo(...)
          await(ev.sleep(0))
          return ...
        end
        assert.same({ n = 3, nil, 2 }, table.pack(with_timeout(LONG, echo, nil, 2, nil)))
        assert.equal(0, select("#", with_timeout(LONG, echo)))
        local promise = ev.promise()
        assert.equal(promise, (with_timeout(LONG, echo, promise, 2)))
      end)

      it("awaits a promise that is the only result, within the limit", function()
        assert.same({ 1, 2 }, { with_timeout(LONG, ev.spawn, table.unpack, { 1, 2 }) })
        assert.equal("broken", failure_of(with_timeout, LONG, ev.spawn, error, "broken", 0))
        local task
        times_out(1, function()
          task = ev.spawn(hang)
          return task
        end)
        assert.equal("cancelled", failure_of(await, task).code)
      end)

      it("keeps the results of a call that never waits, however late", function()
        assert.equal("1", with_timeout(0, tostring, 1))
      end)

      it("says where it timed out, after how long, and waiting for what", function()
        local start = ev.now()
        local err = times_out(2.5, hang)
        assert.is_true(ev.now() - start >= 2.5)
        assert.matches("timeout after 2.5 ms in with_timeout, waiting for timer", err.message)
      end)

      it("raises the very error of the call", function()
        local err = {}
        assert.equal(err, failure_of(with_timeout, LONG, error, err))
      end)

      it("waits for a clean-up that awaits in a shield", function()
        local log = {}
        times_out(1, hang_and_clean_up, log)
        assert.same({ "cleaned up" }, log)
      end)

      it("raises the error of a clean-up that fails", function()
        local err = failure_of(with_timeout, 1, function()
          local _ <close> = on_close(function()
            error("in clean-up", 0)
          end)
          hang()
        end)
        assert.equal("in clean-up", err)
      end)

      it("leaves its caller free to wait, time after time", function()
        for _ = 1, 300 do
          times_out(0, hang)
          await(ev.sleep(0))
        end
      end)

      it("goes on after an inner limit has expired", function()
        local result = with_timeout(LONG, function()
          times_out(1, hang)
          await(ev.sleep(1))
          return "went on"
        end)
        assert.equal("went on", result)
      end)

      it("passes through an inner pcall and an inner limit", function()
        local codes = {}
        local err = times_out(1, function()
          for i = 1, 2 do
            codes[i] = failure_of(with_timeout, LONG, hang).code
          end
          return "swallowed"
        end)
        assert.same({ "cancelled", "cancelled" }, codes)
        assert.matches("after 1 ms", err.message)
      end)

      it("passes through a pcall round a group", function()
        times_out(1, function()
          pcall(await, ev.group(hang))
        end)
      end)

      it("waits for a shield inside it", function()
        local finished = false
        times_out(1, function()
          ev.shield(await, ev.sleep(5))
          finished = true
          hang()
        end)
        assert.is_true(finished)
      end)

      it("bounds a shielded clean-up", function()
        local inner
        times_out(1, function()
          local _ <close> = on_close(function()
            inner = ev.shield(times_out, 2, hang)
          end)
          hang()
        end)
        assert.matches("after 2 ms", inner.message)
      end)

      it("waits for the children of a group inside it", function()
        local log = {}
        times_out(1, function()
          await(ev.group(function(group)
            group:spawn(hang_and_clean_up, log)
            group:spawn(hang_and_clean_up, log)
          end))
        end)
        assert.same({ "cleaned up", "cleaned up" }, log)
      end)

      for name, wrap in pairs {
        directly = function(task)
          return task
        end,
        ["through a race"] = function(task)
          return ev.race { task }
        end,
        ["through a handler and a time-out"] = function(task)
          return ev.timeout(task:next(print), LONG)
        end,
      } do
        it("cancels only the tasks begun inside it that it awaits " .. name, function()
          local gate = ev.promise()
          local older, newer = ev.spawn(await, gate), nil
          times_out(1, function()
            await(wrap(older))
          end)
          times_out(1, function()
            newer = ev.spawn(await, gate)
            await(wrap(newer))
          end)
          gate:resolve "spared"
          assert.equal("cancelled", failure_of(newer).code)
          assert.equal("spared", await(older))
        end)
      end

      it("leaves no read of its call in a stream's queue", function()
        local near <close>, far = sockets.pair()
        local _ <close> = far
        times_out(1, function()
          local head, body = near:read_line(), near:read_line()
          return await(head), await(body)
        end)
        await(far:write "one\ntwo\n")
        assert.equal("one", await(near:read_line()))
      end)

      it("ends a wait in a generator", function()
        local log = {}
        times_out(1, ev.coroutine.wrap(hang_and_clean_up), log)
        assert.same({ "cleaned up" }, log)
      end)

      it("works inside a generator", function()
        local generator = ev.coroutine.wrap(function()
          ev.coroutine.yield(with_timeout(LONG, tostring, 1))
          ev.coroutine.yield(times_out(1, hang).code)
        end)
        assert.same({ "1", "timeout" }, { generator(), generator() })
      end)

      it("names a bad argument", function()
        for _, ms in ipairs { "soon", 0 / 0, {} } do
          assert.matches("bad argument #1", failure_of(with_timeout, ms, print))
        end
        assert.matches("bad argument #2.*function expected", failure_of(with_timeout, 1))
        assert.matches("bad argument #2", failure_of(with_timeout, 1, ev.promise()))
      end)
    end)

    it("needs no second coroutine in a task", function()
      ev.run(function()
        assert.equal(coroutine.running(), (with_timeout(LONG, coroutine.running)))
      end)
    end)

    it("lets the cancellation of its task through", function()
      local task = ev.spawn(with_timeout, LONG, hang)
      task:cancel()
      assert.equal("cancelled", failure_of(task).code)
    end)

    it("keeps the traceback of an error, and names the line of a time-out", function()
      local reports <close> = helpers.collect_reports()
      local function culprit()
        error {}
      end
      ev.spawn(with_timeout, LONG, function()
        culprit()
      end)
      ev.spawn(function()
        with_timeout(1, hang)
      end)
      ev.run()
      assert.matches("culprit", reports[1].traceback)
      assert.matches("waiting for timer at .*with_timeout_spec.lua:%d+", reports[2].err.message)
    end)

    it("follows virtual time", function()
      local elapsed = debug.virtual_time(ev.run, function()
        local start = ev.now()
        times_out(3600000, await, ev.promise())
        return ev.now() - start
      end)
      assert.near(3600000, elapsed, 1)
    end)

    it("keeps the loop alive until it expires", function()
      local task = ev.spawn(pcall, with_timeout, 5, await, ev.promise())
      ev.run()
      assert.equal("fulfilled", task:state())
    end)

    it("keeps nothing alive in a task that is unref'd", function()
      local task = ev.spawn(with_timeout, LONG, hang):unref()
      ev.run()
      assert.is_true(task:cancel())
    end)
  end)
end)
