local busy = require "spec.support.busy"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sys = require "sys"

local await, sleep = ev.await, ev.sleep

local function beneath_require(fn)
  local name = "module_under_way"
  package.preload[name] = fn
  local ok, err = pcall(require, name)
  package.preload[name], package.loaded[name] = nil, nil
  if not ok then
    error(err, 0)
  end
end

local function under_hook(fn)
  debug.sethook(function() end, "", 1000)
  local ok, err = pcall(fn)
  debug.sethook()
  if not ok then
    error(err, 0)
  end
end

describe("exclusive", function()
  helpers.each_mode(function()
    it("passes arguments and results, nils included", function()
      assert.same({ nil, 3, nil, n = 3 }, table.pack(ev.exclusive(select, 2, 1, nil, 3, nil)))
    end)

    it("raises the very value that its function raised", function()
      local problem = {}
      assert.equal(problem, helpers.failure_of(ev.exclusive, error, problem))
    end)

    it("refuses what cannot be called", function()
      assert.is_string(helpers.failure_of(ev.exclusive, 42))
    end)

    it("lets a task await inside it", function()
      local task = ev.spawn(ev.exclusive, function()
        await(sleep(1))
        return "finished"
      end)
      assert.equal("finished", await(task))
    end)
  end)
end)

describe("there is no safe point", function()
  helpers.in_mode("background", function()
    local PLACES = { ["inside exclusive"] = ev.exclusive, ["beneath a require"] = beneath_require }

    local function specs_of(name, protect)
      describe(name, function()
        it("until it is left", function()
          local ticker <close> = busy.ticker()
          protect(function()
            assert.equal(0, ticker:during(busy.work, 20))
          end)
          ticker:spin()
        end)

        it("until it is left by an error", function()
          local ticker <close> = busy.ticker()
          assert.matches(
            "failed",
            helpers.failure_of(protect, function()
              busy.work(5)
              error "failed"
            end)
          )
          ticker:spin()
        end)

        it("but an await there lets tasks run", function()
          local ticker <close> = busy.ticker()
          protect(function()
            assert.is_true(ticker:during(await, sleep(20)) > 0)
            assert.equal(0, ticker:during(busy.work, 10))
          end)
        end)
      end)
    end

    specs_of("under somebody else's hook", under_hook)

    for name, protect in pairs(PLACES) do
      specs_of(name, protect)

      it("in a coroutine that runs " .. name, function()
        local ticker <close> = busy.ticker()
        protect(function()
          assert.equal(0, ticker:during(ev.coroutine.wrap(busy.work), 20))
        end)
      end)
    end

    it("in an outer exclusive once an inner one has ended", function()
      local ticker <close> = busy.ticker()
      ev.exclusive(function()
        ev.exclusive(busy.work, 5)
        assert.equal(0, ticker:during(busy.work, 10))
      end)
    end)

    it("in the middle of a statement that calls exclusive on a C function", function()
      local exclusive, abs, list, appended = ev.exclusive, math.abs, {}, 0
      local ticker <close> = busy.ticker(function()
        list[#list + 1] = 0
      end)
      local deadline = busy.deadline()
      while ticker.count < 50 and sys.now() < deadline do
        list[#list + 1] = exclusive(abs, 1)
        appended = appended + 1
      end
      assert.is_true(ticker.count >= 50)
      assert.equal(appended, #list - ticker.count)
    end)

    it("that replaces somebody else's hook", function()
      local _ <close> = busy.ticker()
      under_hook(function()
        local before = { debug.gethook() }
        busy.work(10)
        await(sleep(1))
        assert.same(before, { debug.gethook() })
      end)
    end)

    it("in a file of evloop's own", function()
      local source = [[
        require("evloop.core").internal_code()
        return function(ticker, now)
          local before, finish = ticker.count, now() + 20
          repeat
          until now() > finish
          return ticker.count - before
        end
      ]]
      local ticks_while_spinning = assert(load(source, "@evloop/example.lua"))()
      local ticker <close> = busy.ticker()
      assert.equal(0, ticks_while_spinning(ticker, sys.now))
      ticker:spin()
    end)
  end)
end)

describe("safe points still come #loop_thread", function()
  after_each(ev.event_loop_stop)

  it("beneath a require that began before the thread was started", function()
    beneath_require(function()
      busy.start()
      local ticker <close> = busy.ticker()
      assert.is_true(ticker:during(ticker.spin, ticker) > 0)
    end)
  end)

  it("in the function that with_event_loop calls", function()
    local ticker <close> = busy.ticker()
    assert.is_true(ticker:during(ev.with_event_loop, ticker.spin, ticker) > 0)
  end)

  it("for main code that is hardly ever outside exclusive", function()
    busy.start()
    local ticker <close> = busy.ticker()
    busy.wait(function()
      ev.exclusive(busy.work, 2)
      return ticker.count >= 10
    end)
  end)

  it("while a task is waiting inside exclusive", function()
    busy.start()
    local gate = ev.promise()
    local task = ev.spawn(ev.exclusive, await, gate)
    local ticker <close> = busy.ticker()
    ticker:spin()
    gate:resolve "opened"
    assert.equal("opened", await(task))
  end)
end)
