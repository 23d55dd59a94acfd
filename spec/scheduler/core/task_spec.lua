local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

describe("a task", function()
  helpers.each_mode(function()
    it("runs at once, up to its first wait", function()
      local gate, progress = ev.promise(), nil
      local task = spawn(function()
        progress = "started"
        await(gate)
        progress = "ended"
      end)
      assert.same({ "started", "pending" }, { progress, task:state() })
      gate:resolve()
      await(task)
      assert.same({ "ended", "fulfilled" }, { progress, task:state() })
    end)

    it("has settled when spawn returns, if it never waits", function()
      assert.equal("fulfilled", spawn(os.time):state())
    end)

    it("takes and returns any number of values", function()
      local task = spawn(function(...)
        await(sleep(0))
        return ...
      end, nil, 2, nil)
      assert.same({ nil, 2, nil, n = 3 }, table.pack(await(task)))
      assert.equal(0, select("#", await(spawn(function() end))))
    end)

    it("is rejected with what it raises, which spawn does not raise", function()
      local err = {}
      local at_once = spawn(error, err)
      assert.equal("rejected", at_once:state())
      assert.equal(err, failure_of(at_once))
      assert.equal(
        err,
        failure_of(spawn(function()
          await(sleep(0))
          error(err)
        end))
      )
    end)

    it("has a fresh coroutine", function()
      local seen = { [coroutine.running()] = true }
      for _ = 1, 20 do
        local thread = await(spawn(coroutine.running))
        assert.is_nil(seen[thread])
        seen[thread] = true
      end
    end)

    it("is started by each call of an async function", function()
      local calls = 0
      local add = ev.async(function(a, b)
        calls = calls + 1
        await(sleep(0))
        return a + b
      end)
      assert.equal(0, calls)
      local three, seven = add(1, 2), add(3, 4)
      assert.equal(2, calls)
      assert.same({ 3, 7 }, { three:await(), (seven:await()) })
    end)

    it("adopts a promise that is its single result", function()
      local inner = ev.promise()
      local task = spawn(function()
        return inner
      end)
      assert.equal("pending", task:state())
      inner:resolve(1, 2)
      assert.same({ 1, 2 }, { await(task) })
    end)

    it("runs its <close> handlers when it fails, and they may await", function()
      local seen
      local task = spawn(function()
        local _ <close> = setmetatable({}, {
          __close = function(_, err)
            await(sleep(1))
            seen = err
          end,
        })
        error("broken", 0)
      end)
      assert.equal("broken", failure_of(task))
      assert.equal("broken", seen)
    end)

    it(
      "lets others run at a bare yield",
      in_task(function()
        local order = {}
        local function take_turns(name)
          for i = 1, 3 do
            order[#order + 1] = name .. i
            coroutine.yield()
          end
        end
        await(ev.await_all { spawn(take_turns, "a"), spawn(take_turns, "b") })
        assert.same({ "a1", "b1", "a2", "b2", "a3", "b3" }, order)
      end)
    )

    it("gets nothing back from a bare yield", function()
      local task = spawn(function()
        return select("#", coroutine.yield())
      end)
      assert.equal(0, await(task))
    end)

    it("gets an error, where it stands, for yielding values to another scheduler", function()
      local ok, err = await(spawn(function()
        return pcall(coroutine.yield, "sleep", 1)
      end))
      assert.is_false(ok)
      assert.matches("another scheduler", err)
      assert.matches("another scheduler", helpers.failure_of(spawn(coroutine.yield, nil)))
    end)

    local ready = ev.promise()
    ready:resolve()
    for name, busy in pairs {
      ["yields"] = coroutine.yield,
      ["awaits a settled promise"] = function()
        await(ready)
      end,
      ["awaits tasks that end at once"] = function()
        await(spawn(os.time))
      end,
      ["awaits chains"] = function()
        await(ready:next(os.time))
      end,
    } do
      it("does not starve timers when it only " .. name, function()
        local fired, give_up = false, ev.now() + 10000
        sleep(1):next(function()
          fired = true
        end)
        assert.is_true(await(spawn(function()
          repeat
            busy()
          until fired or ev.now() > give_up
          return fired
        end)))
      end)
    end

    it("is not interrupted by another task", function()
      local ticks = 0
      local ticker = spawn(function()
        while true do
          await(sleep(0))
          ticks = ticks + 1
        end
      end)
      local missed = await(spawn(function()
        local before, deadline = ticks, ev.now() + 10
        repeat
        until ev.now() > deadline
        return ticks - before
      end))
      ticker:cancel()
      assert.equal(0, missed)
    end)

    it("is queued when spawns are nested too deep for the C stack", function()
      local function descend(depth)
        if depth == 0 then
          return 0
        end
        return await(spawn(descend, depth - 1)) + 1
      end
      assert.equal(2000, descend(2000))
    end)

    it("can be spawned from deep inside C calls", function()
      local function descend(depth)
        if depth == 0 then
          return 0
        end
        local task
        string.gsub("x", ".", function()
          task = select(2, assert(pcall(spawn, descend, depth - 1)))
        end)
        return await(task) + 1
      end
      assert.equal(500, descend(500))
    end)

    it("is rejected when it overflows its stack", function()
      local function forever()
        return 1 + forever()
      end
      assert.matches("stack overflow", failure_of(spawn(forever)))
    end)

    it("survives collection while it waits, with no reference to it", function()
      local gate, done = ev.promise(), ev.promise()
      spawn(function()
        await(sleep(1))
        done:resolve(await(gate))
      end)
      collectgarbage()
      collectgarbage()
      gate:resolve "survived"
      assert.equal("survived", await(done))
    end)

    it("lets go of its coroutine and locals when it ends", function()
      local weak = setmetatable({}, { __mode = "v" })
      local task = spawn(function()
        local held = {}
        weak.held, weak.thread = held, coroutine.running()
        await(sleep(0))
      end)
      await(task)
      collectgarbage()
      collectgarbage()
      assert.is_nil(next(weak))
      assert.equal("fulfilled", task:state())
    end)
  end)
end)
