local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, shield, sleep, spawn = ev.await, ev.shield, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

local on_close = helpers.on_close

local function cancel_and_join(p)
  assert.is_true(p:cancel())
  assert.equal("cancelled", failure_of(p).code)
end

describe("cancel", function()
  helpers.each_mode(function()
    describe("of a task whose operation fails at its call", function()
      local reset = require("evloop.debug").reset

      local function send(module)
        local channel = require(module or "evloop.sync").channel()
        channel:close()
        return channel:send "too late"
      end

      local function count_reports(body)
        local gate = ev.promise()
        local task = spawn(function()
          await(gate)
          return body()
        end)
        ev.exclusive(function()
          gate:resolve()
          task:cancel()
        end)
        failure_of(task)
        await(sleep(1))
        return #select(2, reset())
      end

      -- stylua: ignore
      for how, body in pairs {
        ["awaited"] = function() await(send()) end,
        ["returned"] = send,
        ["that has a promise of its own kind"] = function() await(send "evloop.worker") end,
        ["under timeout"] = function() await(ev.timeout(send(), 1000)) end,
        ["under with_timeout"] = function() ev.with_timeout(1000, send) end,
        ["in a generator"] = function() ev.coroutine.wrap(ev.with_timeout)(1000, send) end,
        ["in a race"] = function() await(ev.race { send(), sleep(1000) }) end,
        ["in await_any"] = function() await(ev.await_any { send(), send() }) end,
        ["among others"] = function() await(ev.await_all_settled { send(), sleep(1000) }) end,
        ["in a chain"] = function() await(send():next(print)) end,
        ["in a child"] = function() await(spawn(function() await(send()) end)) end,
      } do
        it("drops it, as it would a pending one: " .. how, function()
          assert.equal(0, count_reports(body))
        end)
      end

      it("reports a child's own error that follows it", function()
        local function child()
          failure_of(send())
          error "its own"
        end
        assert.equal(
          1,
          count_reports(function()
            await(spawn(child))
          end)
        )
      end)

      it("reports an await_any that has another failure too", function()
        local function child()
          error "its own"
        end
        local function body()
          await(ev.await_any { send(), spawn(child), send() })
        end
        assert.equal(1, count_reports(body))
      end)

      it("reports one that the cancellation would not have reached", function()
        local sent = send()
        assert.equal(
          1,
          count_reports(function()
            await(ev.timeout(sent, 1000))
          end)
        )
        await(spawn(function()
          local older = send()
          pcall(ev.with_timeout, 1, function()
            pcall(await, sleep(60000))
            await(older)
          end)
        end))
        assert.equal(1, #select(2, reset()))
      end)
    end)

    it("rejects a pending promise for all its waiters, once", function()
      local p = ev.promise()
      local waiter = spawn(failure_of, p)
      cancel_and_join(p)
      assert.is_false(p:cancel())
      assert.is_false(p:resolve())
      assert.equal("cancelled", await(waiter).code)
    end)

    it("leaves a finished task alone", function()
      local task = spawn(tostring, 1)
      assert.is_false(task:cancel())
      assert.equal("1", await(task))
    end)

    it("raises in a task at the current await and at every later one", function()
      local codes, settled = {}, spawn(os.time)
      cancel_and_join(spawn(function()
        for i, p in ipairs { ev.promise(), sleep(60000), settled } do
          codes[i] = failure_of(p).code
        end
        return "swallowed"
      end))
      assert.same({ "cancelled", "cancelled", "cancelled" }, codes)
    end)

    it(
      "does not run the task from inside the call",
      in_task(function()
        local woken = false
        local task = spawn(function()
          woken = not pcall(await, ev.promise())
        end)
        task:cancel()
        assert.is_false(woken)
        failure_of(task)
        assert.is_true(woken)
      end)
    )

    it("runs <close> handlers, newest first, before the task's promise settles", function()
      local seen, task = {}, nil
      local function guard(name)
        return on_close(function(_, err)
          seen[#seen + 1] = { name, err.code, task:state() }
        end)
      end
      task = spawn(function()
        local _ <close> = guard "outer"
        local _ <close> = guard "inner"
        await(ev.promise())
      end)
      cancel_and_join(task)
      assert.same(
        { { "inner", "cancelled", "pending" }, { "outer", "cancelled", "pending" } },
        seen
      )
    end)

    it("raises at an await in a <close> handler too", function()
      local err
      cancel_and_join(spawn(function()
        local _ <close> = on_close(function()
          err = failure_of(sleep(60000))
        end)
        await(ev.promise())
      end))
      assert.equal("cancelled", err.code)
    end)

    it("lets a real error in clean-up win", function()
      local task = spawn(function()
        local _ <close> = on_close(function()
          error("clean-up failed", 0)
        end)
        await(ev.promise())
      end)
      task:cancel()
      assert.equal("clean-up failed", failure_of(task))
    end)

    it(
      "still delivers a wait that had settled",
      in_task(function()
        local p, received = ev.promise(), nil
        local task = spawn(function()
          received = await(p)
          await(ev.promise())
        end)
        p:resolve "delivered"
        cancel_and_join(task)
        assert.equal("delivered", received)
      end)
    )

    it(
      "lets a task keep its result if it ends before any await raises",
      in_task(function()
        local p = ev.promise()
        local task = spawn(await, p)
        p:resolve "kept"
        assert.is_true(task:cancel())
        assert.equal("kept", await(task))
      end)
    )

    it(
      "works on the running task, at its next await",
      in_task(function()
        local task, went_on
        task = spawn(function()
          await(sleep(0))
          went_on = task:cancel()
          await(sleep(60000))
        end)
        assert.equal("cancelled", failure_of(task).code)
        assert.is_true(went_on)
      end)
    )

    it("closes and reports a task that swallows it for ever, while others go on", function()
      local reports <close> = helpers.collect_reports()
      local attempts, closed, attempts_seen_by_other = 0, 0, nil
      local stubborn = spawn(function()
        local _ <close> = on_close(function()
          closed = closed + 1
        end)
        while attempts < 100000 do
          pcall(await, ev.promise())
          attempts = attempts + 1
        end
      end)
      await(spawn(function()
        stubborn:cancel()
        await(sleep(0))
        attempts_seen_by_other = attempts
      end))
      assert.equal("cancelled", failure_of(stubborn).code)
      ev.run()
      assert.is_true(attempts_seen_by_other < attempts and attempts < 1000)
      assert.same({ 1, 1 }, { closed, #reports })
    end)

    describe("on a chain", function()
      it("skips the handlers of next and catch", function()
        local source, calls = ev.promise(), 0
        local function count()
          calls = calls + 1
        end
        cancel_and_join(source:next(count, count))
        cancel_and_join(source:catch(count))
        source:resolve()
        ev.run()
        assert.equal(0, calls)
      end)

      it(
        "still runs a handler whose source had settled",
        in_task(function()
          local source = ev.promise()
          local chained = source:next(string.upper)
          source:resolve "delivered"
          chained:cancel()
          assert.equal("DELIVERED", await(chained))
        end)
      )

      it("raises in a handler that is waiting", function()
        local started = ev.promise()
        local chained = sleep(0):next(function()
          started:resolve()
          await(sleep(60000))
        end)
        await(started)
        cancel_and_join(chained)
      end)

      it("runs finally exactly once, shielded", function()
        local source, calls = ev.promise(), 0
        cancel_and_join(source:finally(function()
          await(sleep(1))
          calls = calls + 1
        end))
        assert.equal(1, calls)
        source:resolve()
        ev.run()
        assert.equal(1, calls)
      end)
    end)
  end)
end)

describe("shield", function()
  helpers.each_mode(function()
    it("passes arguments, results and errors through, in a task or not", function()
      local function check()
        local function echo(...)
          await(sleep(0))
          return ...
        end
        assert.same({ nil, 2, nil, n = 3 }, table.pack(shield(echo, nil, 2, nil)))
        assert.equal("no", failure_of(shield, error, "no", 0))
      end
      check()
      await(spawn(check))
    end)

    it("holds cancellation back until the outermost one returns", function()
      local gate, steps = ev.promise(), {}
      local task = spawn(function()
        shield(function()
          steps[1] = shield(await, gate)
          await(sleep(0))
          steps[2] = "outer"
        end)
        steps[3] = failure_of(sleep(60000)).code
      end)
      task:cancel()
      await(sleep(1))
      assert.equal("pending", task:state())
      gate:resolve "inner"
      assert.equal("cancelled", failure_of(task).code)
      assert.same({ "inner", "outer", "cancelled" }, steps)
    end)

    it("lets clean-up await, however often", function()
      local naps = 0
      cancel_and_join(spawn(function()
        local _ <close> = on_close(function()
          for _ = 1, 300 do
            shield(await, sleep(0))
            naps = naps + 1
          end
        end)
        await(ev.promise())
      end))
      assert.equal(300, naps)
    end)

    it("ends when its function fails", function()
      cancel_and_join(spawn(function()
        pcall(shield, error, "no")
        await(sleep(60000))
      end))
    end)

    it("keeps cancellation from a child that is awaited inside it", function()
      local gate = ev.promise()
      local task = spawn(function()
        return shield(await, spawn(await, gate))
      end)
      task:cancel()
      await(sleep(0))
      gate:resolve "finished"
      assert.equal("finished", await(task))
    end)

    it("does not hold back a time-out inside it", function()
      local err
      cancel_and_join(spawn(function()
        pcall(await, ev.promise())
        err = shield(failure_of, ev.timeout(spawn(await, sleep(60000)), 1))
      end))
      assert.equal("timeout", err.code)
    end)
  end)
end)
