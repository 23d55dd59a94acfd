local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

-- A task that waits for `gate`, and its coroutine.
local function task_waiting_for(gate)
  local thread
  local task = spawn(function()
    thread = coroutine.running()
    return await(gate)
  end)
  return task, thread
end

describe("bad input:", function()
  helpers.each_mode(function()
    describe("a delay", function()
      it("counts as 0 when it is negative", function()
        for _, ms in ipairs { -1, -0.0, -1e300, -math.huge, math.mininteger } do
          assert.equal(1, await(ev.first { sleep(ms), sleep(60000) }))
          assert.equal("timeout", failure_of(ev.timeout(ev.promise(), ms)).code)
        end
      end)

      it("means never when it is huge, and keeps the loop alive", function()
        for _, ms in ipairs {
          2 ^ 31,
          2 ^ 32,
          2 ^ 53,
          9.3e12,
          1.9e13,
          math.maxinteger,
          1e300,
          math.huge,
        } do
          local task = spawn(await, ev.race { sleep(ms), ev.timeout(ev.promise(), ms) })
          await(sleep(1))
          assert.same({ true, false }, { ev.step() })
          assert.is_true(task:cancel())
        end
      end)

      it("is refused when it is NaN or no number", function()
        for _, ms in ipairs { 0 / 0, "soon", {}, true, print } do
          assert.matches("bad argument #1", failure_of(sleep, ms))
          assert.matches("bad argument #2", failure_of(ev.timeout, ev.promise(), ms))
          assert.matches("bad argument #1", failure_of(ev.step, ms))
        end
        assert.matches("bad argument #1", failure_of(sleep))
        assert.matches("bad argument #2", failure_of(ev.timeout, ev.promise()))
      end)
    end)

    describe("a wrong type", function()
      local function assert_refused(fn, expected, values)
        for _, value in ipairs(values) do
          assert.matches(expected .. " expected", failure_of(fn, value))
        end
      end

      it("is refused where a function is due", function()
        for name in ("spawn async shield run on_error with_event_loop"):gmatch "%S+" do
          assert_refused(ev[name], "function", { 1, "text", {}, true, ev.promise() })
        end
        assert.matches("function expected", failure_of(spawn))
      end)

      it("is refused where a promise is due", function()
        local others = { 1, "text", {}, io.stdout, coroutine.create(print) }
        assert_refused(ev.resolve, "promise", others)
        assert_refused(ev.reject, "promise", others)
        local methods = "resolve reject cancel state next catch finally shared unref"
        for method in methods:gmatch "%S+" do
          assert_refused(ev.promise()[method], "promise", others)
          assert.matches("promise expected", failure_of(ev.promise()[method]))
        end
      end)

      it("is refused where a table is due", function()
        for _, name in ipairs { "await_all", "await_any", "await_all_settled", "race", "first" } do
          assert_refused(ev[name], "table", { 1, "text", print, ev.promise() })
          assert.matches("table expected", failure_of(ev[name]))
        end
      end)
    end)

    describe("an empty list", function()
      it("gives an empty result where all inputs count", function()
        assert.same({}, await(ev.await_all {}))
        assert.same({}, await(ev.await_all_settled {}))
      end)

      it("is refused where one input must win", function()
        for _, name in ipairs { "await_any", "race", "first" } do
          assert.matches("bad argument #1", failure_of(ev[name], {}))
        end
      end)
    end)

    it("an __await that fails inside a combinator leaves no waiter behind #unchecked", function()
      local broken = setmetatable({}, {
        __await = function()
          error("no promise today", 0)
        end,
      })
      assert.equal("no promise today", failure_of(ev.await_all, { sleep(60000), broken }))
      assert.is_false((ev.step()))
    end)

    describe("a cycle", function()
      it("of a promise resolved with itself is refused", function()
        local p = ev.promise()
        assert.matches("itself", tostring(failure_of(ev.resolve, p, p)))
        assert.is_true(p:resolve(1))
      end)

      it(
        "of a task that returns its own promise rejects it",
        in_task(function()
          local task
          task = spawn(function()
            await(sleep(0))
            return task
          end)
          assert.matches("itself", tostring(failure_of(task)))
        end)
      )

      it("of two promises resolved with each other is refused or a deadlock", function()
        local a, b = ev.promise(), ev.promise()
        a:resolve(b)
        local err = tostring(failure_of(function()
          b:resolve(a)
          await(a)
        end))
        assert.truthy(err:find "itself" or err:find "deadlock", err)
        a:cancel()
      end)

      it("of a task that awaits itself is a deadlock, and can be cancelled", function()
        local gate, task = ev.promise(), nil
        task = spawn(function()
          await(gate)
          await(ev.await_all { task })
        end)
        gate:resolve()
        assert.equal("deadlock", failure_of(task).code)
        task:unref():cancel()
        assert.equal("cancelled", failure_of(task).code)
      end)
    end)

    describe("a task's coroutine", function()
      it("resumed by hand goes on waiting, and the misuse is reported", function()
        local reports <close> = helpers.collect_reports()
        local gate = ev.promise()
        local task, thread = task_waiting_for(gate)
        coroutine.resume(thread, "intruder")
        assert.equal("pending", task:state())
        gate:resolve "awaited"
        assert.equal("awaited", await(task))
        ev.run()
        assert.equal(1, #reports)
        assert.matches("by hand", tostring(reports[1].err))
      end)

      it("closed by hand rejects the task when it would next run", function()
        for _, wake in ipairs { "resolve", "cancel" } do
          local gate = ev.promise()
          local task, thread = task_waiting_for(gate)
          coroutine.close(thread)
          collectgarbage()
          local target = wake == "resolve" and gate or task
          target[wake](target)
          assert.matches("by hand", tostring(failure_of(task)))
        end
      end)

      it(
        "run to its end by hand rejects the task",
        in_task(function()
          local thread
          local task = spawn(function()
            thread = coroutine.running()
            coroutine.yield()
          end)
          coroutine.resume(thread)
          assert.matches("by hand", tostring(failure_of(task)))
        end)
      )

      it("cannot be resumed by its own child, or once the task has ended", function()
        local thread
        local resumed = await(spawn(function()
          thread = coroutine.running()
          return (await(spawn(coroutine.resume, thread)))
        end))
        assert.is_false(resumed)
        assert.is_false((coroutine.resume(thread)))
      end)
    end)
  end)
end)
