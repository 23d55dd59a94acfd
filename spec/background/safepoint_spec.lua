local busy = require "spec.support.busy"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sys = require "sys"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn

describe("nothing interrupts", function()
  helpers.in_mode("cooperative", function()
    it("main code", function()
      local ticker <close> = busy.ticker()
      assert.equal(0, ticker:during(busy.work, 20))
    end)
  end)

  helpers.each_mode(function()
    it("a task, before its first wait or after", function()
      local ticker <close> = busy.ticker()
      local first, later = await(spawn(function()
        local ticks = ticker:during(busy.work, 20)
        await(sleep(1))
        return ticks, ticker:during(busy.work, 20)
      end))
      assert.same({ 0, 0 }, { first, later })
    end)
  end)
end)

describe("safe points", function()
  helpers.in_mode("background", function()
    it("let a task run on the loop thread while main code is busy", function()
      local thread
      local ticker <close> = busy.ticker(function()
        thread = sys.thread_id()
      end)
      ticker:spin()
      assert.not_equal(sys.thread_id(), thread)
    end)

    it("come in a generator after a stock coroutine has called the module", function()
      local ticker <close> = busy.ticker()
      ev.coroutine.wrap(function()
        coroutine.wrap(ev.now)()
        ticker:spin(3)
      end)()
      assert.is_true(ticker.count >= 3)
    end)

    it("come in a loop that fits on one line", function()
      local ticker <close> = busy.ticker()
      local deadline = busy.deadline()
      -- stylua: ignore
      repeat until ticker.count >= 20 or sys.now() > deadline
      assert.is_true(ticker.count >= 20)
    end)

    it("come in recursion that has no loop", function()
      local ticker <close> = busy.ticker()
      local deadline = busy.deadline()
      local function branch(depth)
        if depth > 0 and ticker.count < 5 and sys.now() < deadline then
          branch(depth - 1)
          branch(depth - 1)
        end
      end
      branch(60)
      assert.is_true(ticker.count >= 5)
    end)

    it("never split a statement on one line", function()
      local list, appended = {}, 0
      local ticker <close> = busy.ticker(function()
        list[#list + 1] = true
      end)
      local deadline = busy.deadline()
      while ticker.count < 100 and sys.now() < deadline do
        list[#list + 1] = true
        list[#list + 1] = true
        appended = appended + 2
      end
      assert.is_true(ticker.count >= 100)
      assert.equal(appended, #list - ticker.count)
    end)

    it("never split a statement round a slow C function", function()
      -- Under busted, reading a global runs a Lua function.
      local min, total, added = math.min, 0, 0
      local ticker <close> = busy.ticker(function()
        total = total + 1
      end)
      local deadline = busy.deadline()
      while ticker.count < 10 and sys.now() < deadline do
        total = total + min(sys.sleep(2), 0) + min(sys.sleep(2), 0) + 1
        added = added + 1
      end
      assert.is_true(ticker.count >= 10)
      assert.equal(added, total - ticker.count)
    end)

    it("prefer the start of a loop iteration", function()
      local stage, midway = 0, 0
      local ticker <close> = busy.ticker(function()
        midway = midway + math.min(stage, 1)
      end)
      local deadline = busy.deadline()
      while ticker.count < 100 and sys.now() < deadline do
        stage = stage + 1
        stage = stage + 1
        stage = stage + 1
        stage = stage - 3
      end
      assert.is_true(ticker.count >= 100)
      assert.is_true(midway < ticker.count / 4)
    end)

    it("do not come inside a C function, but straight after a slow one", function()
      local ticker <close> = busy.ticker()
      busy.wait(function()
        local before, _, inside = ticker.count, sys.sleep(20), ticker.count
        assert(inside == before, "a task ran inside the C function")
        local after = ticker.count
        return after > before
      end)
    end)

    it("are asked for again when the hook is lost", function()
      local ticker <close> = busy.ticker()
      for _ = 1, 3 do
        debug.sethook(sys.sleep(10) and nil)
        assert.is_true(ticker:during(ticker.spin, ticker) > 0)
      end
    end)

    it("leave no hook standing", function()
      do
        local ticker <close> = busy.ticker()
        ticker:spin()
      end
      busy.work(5)
      assert.is_nil(debug.gethook())
    end)

    it("give main code and tasks a fair share each under load", function()
      local in_tasks, done = 0, false
      local function hog()
        while not done do
          await(sleep(0))
          local began = sys.now()
          busy.work(0.2)
          in_tasks = in_tasks + sys.now() - began
        end
      end
      local hogs = ev.await_all { spawn(hog), spawn(hog), spawn(hog) }
      -- A spell in which other processes hold the cores says nothing, so it is tried again.
      local deadline = busy.deadline()
      local share
      repeat
        local began, before = sys.now(), in_tasks
        busy.work(200)
        share = (in_tasks - before) / (sys.now() - began)
      until math.abs(share - 0.5) <= 0.35 or sys.now() > deadline
      done = true
      await(hogs)
      assert.near(0.5, share, 0.35)
    end)

    it("do not stall main code that is very deep, and come again once it is back", function()
      local ticker <close> = busy.ticker()
      local deadline = busy.deadline()
      local function descend(depth)
        if depth > 0 then
          return descend(depth - 1) + 1
        end
        busy.work(100) -- several requests come, even at their slowest rate
        for _ = 1, 100000 do
          if sys.now() > deadline then
            error "main code was stalled"
          end
        end
        return 0
      end
      assert.equal(100000, descend(100000))
      ticker:spin()
    end)

    for _, collector in ipairs { "incremental", "generational" } do
      it("are sound amid errors, finalisers and the " .. collector .. " collector", function()
        local made, finalised = 0, 0
        local counted = {
          __gc = function()
            finalised = finalised + 1
          end,
        }
        local function churn(depth)
          made = made + 1
          setmetatable({ ("x"):rep(depth * 20) }, counted)
          if depth == 0 then
            error "bottom"
          end
          return not pcall(churn, depth - 1)
        end
        local earlier = collectgarbage(collector)
        do
          local ticker <close> = busy.ticker(function()
            churn(20)
          end)
          busy.wait(function()
            churn(20)
            return ticker.count >= 100
          end)
        end
        collectgarbage(earlier)
        collectgarbage()
        assert.equal(made, finalised)
      end)
    end

    describe("and coroutines:", function()
      it("they come inside an evloop.coroutine, nested or not", function()
        local ticker <close> = busy.ticker()
        local outer = ev.coroutine.wrap(function()
          ticker:spin()
          ev.coroutine.wrap(ticker.spin)(ticker)
          ticker:spin()
        end)
        assert.is_true(ticker:during(outer) >= 3)
        ticker:spin()
      end)

      it("they come inside a stock coroutine that has called evloop", function()
        local ticker <close> = busy.ticker()
        local ticks = coroutine.wrap(function()
          await(sleep(0))
          return ticker:during(ticker.spin, ticker, 3)
        end)()
        assert.is_true(ticks >= 3)
      end)

      it("they outlive a coroutine that called evloop and was collected", function()
        local ticker <close> = busy.ticker()
        coroutine.wrap(await)(sleep(0))
        collectgarbage()
        collectgarbage()
        assert.is_true(ticker:during(ticker.spin, ticker, 3) >= 3)
      end)

      it("one that is made while the hook is armed does not keep it", function()
        local _ <close> = busy.ticker()
        local function body()
          busy.work(1)
          return (debug.gethook())
        end
        local made_while_armed = sys.sleep(10) and coroutine.wrap(body)
        assert.is_nil(made_while_armed())
      end)

      it("a task that is spawned while the hook is armed is not interrupted", function()
        local ticker <close> = busy.ticker()
        local task = sys.sleep(10) and spawn(ticker.during, ticker, busy.work, 10)
        assert.equal(0, await(task))
      end)
    end)
  end)
end)
