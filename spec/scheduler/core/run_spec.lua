local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

local function pause(ms)
  await(sleep(ms))
  return "rested"
end

describe("run", function()
  helpers.each_mode(function()
    it("spawns its function with the arguments, and returns its results", function()
      local results = table.pack(ev.run(function(...)
        pause(1)
        return coroutine.isyieldable(), ...
      end, 2, nil))
      assert.same({ true, 2, n = 3 }, results)
    end)

    it("returns nothing without a function", function()
      local task = spawn(pause, 2)
      assert.equal(0, select("#", ev.run()))
      assert.equal("fulfilled", task:state())
    end)

    it("goes on after its function has ended, until nothing is left to do", function()
      local straggler
      ev.run(function()
        straggler = spawn(pause, 3):next(function()
          return pause(3)
        end)
      end)
      assert.equal("fulfilled", straggler:state())
    end)

    it("raises as soon as its function fails, and reports nothing", function()
      local slow, err = spawn(pause, 60000), {}
      assert.equal(err, failure_of(ev.run, error, err))
      assert.equal(
        err,
        failure_of(ev.run, function()
          pause(1)
          error(err)
        end)
      )
      assert.is_true(slow:cancel())
    end)

    it(
      "is refused in a task, and so is step",
      in_task(function()
        assert.matches("task", failure_of(ev.run))
        assert.matches("task", failure_of(ev.step))
        assert.matches("task", failure_of(coroutine.wrap(ev.run)))
        local ran = false
        failure_of(ev.run, function()
          ran = true
        end)
        assert.is_false(ran)
      end)
    )

    it("works in a coroutine of main code", function()
      assert.equal("rested", coroutine.wrap(ev.run)(pause, 1))
    end)
  end)
end)

describe("step", function()
  helpers.each_mode(function()
    it("says that an empty loop is neither alive nor ready #unchecked", function()
      assert.same({ false, false }, { ev.step() })
    end)

    it("does not block for a timer", function()
      local task = spawn(pause, 60000)
      assert.same({ true, false }, { ev.step() })
      assert.same({ true, false }, { ev.step(60000) })
      assert.is_true(task:cancel())
    end)

    it("drives tasks to their end", function()
      local task, give_up = spawn(pause, 3), ev.now() + 10000
      repeat
      until not ev.step() or ev.now() > give_up
      assert.equal("fulfilled", task:state())
    end)
  end)

  helpers.in_mode("cooperative", function()
    for name, wait in pairs {
      ["a bare yield"] = coroutine.yield,
      ["sleep(0)"] = function()
        pause(0)
      end,
    } do
      it("is one turn, which ends " .. name, function()
        local turns = 0
        spawn(function()
          for _ = 1, 2 do
            wait()
            turns = turns + 1
          end
        end)
        assert.same({ true, true }, { ev.step() })
        assert.equal(1, turns)
        assert.same({ false, false }, { ev.step() })
        assert.equal(2, turns)
      end)
    end

    it("stops when its budget is spent, but runs at least one task", function()
      local gate, order = ev.promise(), {}
      for i = 1, 5 do
        spawn(function()
          await(gate)
          local deadline = ev.now() + 2
          repeat
          until ev.now() > deadline
          order[#order + 1] = i
        end)
      end
      gate:resolve()
      for i, budget in ipairs { 1, 0, -1 } do
        assert.same({ true, true }, { ev.step(budget) })
        assert.equal(i, #order)
      end
      assert.same({ false, false }, { ev.step(math.huge) })
      assert.same({ 1, 2, 3, 4, 5 }, order)
    end)
  end)
end)

describe("the loop", function()
  helpers.each_mode(function()
    it("is not kept alive by a sleep that nobody awaits", function()
      local timer = sleep(60000)
      ev.run()
      assert.equal("pending", timer:state())
    end)

    it("is not kept alive by a task that waits for a plain promise", function()
      local gate = ev.promise()
      local task = spawn(await, gate)
      ev.run()
      gate:resolve "later"
      ev.run()
      assert.equal("fulfilled", task:state())
    end)

    it("is not kept alive by an unref'd sleep", function()
      local before, after = sleep(60000):unref(), sleep(60000)
      local tasks = ev.await_all { spawn(await, before), spawn(await, after) }
      after:unref()
      ev.run()
      assert.is_true(tasks:cancel())
    end)

    it("is not kept alive by what only an unref'd task waits for", function()
      local ticks = 0
      local ticker = spawn(function()
        while true do
          await(ev.race { spawn(pause, 1), sleep(60000) })
          ticks = ticks + 1
        end
      end):unref()
      ev.run(function()
        repeat
          pause(1)
        until ticks >= 3
      end)
      assert.is_true(ticker:cancel())
    end)

    it("is not kept alive, nor from a deadlock, by an unref'd task that is always ready", function()
      local function spin(wait)
        while true do
          wait()
          await(spawn(os.time))
        end
      end
      local busy = ev.await_all {
        spawn(spin, coroutine.yield):unref(),
        spawn(spin, os.time):unref(),
      }
      assert.equal("rested", ev.run(pause, 1))
      assert.equal("deadlock", failure_of(ev.promise()).code)
      assert.is_true(busy:cancel())
      await(sleep(1))
    end)

    it("is kept alive by a sleep that a task shares with an unref'd one", function()
      local timer = sleep(5)
      spawn(await, timer):unref()
      local task = spawn(await, timer)
      ev.run()
      assert.equal("fulfilled", task:state())
    end)

    it(
      "is alive just while one of a sleep's many waiters is wanted, anywhere #unchecked",
      function()
        local timer, middles, weak, strong = sleep(60000), {}, {}, {}
        math.randomseed(7)
        for _ = 1, 2000 do
          local index = math.random(math.random(12))
          if not middles[index] then
            middles[index] = timer:next(os.time)
            weak[index] = middles[index]:next(os.time):unref()
          elseif strong[index] then
            strong[index]:cancel()
            strong[index] = nil
          elseif next(strong) or math.random(2) == 1 then
            weak[index]:cancel()
            middles[index], weak[index] = nil, nil
          else
            strong[index] = (math.random(2) == 1 and middles[index] or timer):next(os.time)
          end
          assert.equal(next(strong) ~= nil, (ev.step()))
        end
        timer:cancel()
        ev.run()
      end
    )

    it("waits for what is unref'd when main code awaits it", function()
      assert.is_true(pcall(await, sleep(2):unref()))
      assert.equal("rested", await(spawn(pause, 2):unref()))
      assert.is_true(pcall(await, ev.await_all { spawn(await, sleep(2):unref()):next(os.time) }))
    end)

    it("stops waiting for it when main code does", function()
      local timer = sleep(60000):unref()
      local task = spawn(await, timer)
      await(ev.race { timer, sleep(1) })
      ev.run()
      assert.is_true(task:cancel())
    end)
  end)
end)

describe("a deadlock", function()
  helpers.each_mode(function()
    it("is raised by an await that nothing could finish, which does no harm", function()
      local p = ev.promise()
      assert.equal("deadlock", failure_of(p).code)
      assert.is_true(p:resolve "after all")
      assert.equal("after all", await(p))
    end)

    it("is raised by run when its function can never end", function()
      local gate = ev.promise()
      assert.equal("deadlock", failure_of(ev.run, await, gate).code)
      gate:resolve()
    end)

    it("is raised only once other work has ended", function()
      local task = spawn(pause, 5)
      assert.equal("deadlock", failure_of(ev.promise()).code)
      assert.equal("fulfilled", task:state())
    end)

    it("is not put off by unrelated work that is unref'd", function()
      local task = spawn(pause, 60000):unref()
      assert.equal("deadlock", failure_of(ev.promise()).code)
      assert.is_true(task:cancel())
    end)

    it("lists who waits for what", function()
      local tasks, gate = {}, ev.promise()
      local source = "local ev, gate, tasks, other = ...\nev.await(gate)\nev.await(tasks[other])"
      tasks.a = spawn(load(source, "=chicken"), ev, gate, tasks, "b")
      tasks.b = spawn(load(source, "=egg"), ev, gate, tasks, "a")
      gate:resolve()
      local err = failure_of(tasks.a)
      tasks.a:cancel()
      assert.equal("deadlock", err.code)
      assert.matches("chicken:3", err.message)
      assert.matches("egg:3", err.message)
      assert.equal("cancelled", failure_of(tasks.b).code)
    end)
  end)
end)
