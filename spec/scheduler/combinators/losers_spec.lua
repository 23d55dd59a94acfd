-- A failure is observed only when somebody receives it.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local await = ev.await

-- Each makes a promise that settles without `loser`.
local LETTING_GO = {
  race = function(loser)
    return ev.race { loser, ev.sleep(0) }
  end,
  first = function(loser)
    return ev.first { loser, ev.sleep(0) }
  end,
  await_all = function(loser)
    return ev.await_all { loser, ev.timeout(ev.promise(), 0) }
  end,
  timeout = function(loser)
    return ev.timeout(loser:shared(), 0)
  end,
}

-- The errors that are reported if a task fails after `combine` has let go of it.
local function reported_after(call, combine, afterwards)
  local reports <close> = helpers.collect_reports()
  call(function()
    local gate = ev.promise()
    local loser = ev.spawn(function()
      await(gate)
      error("late", 0)
    end)
    pcall(await, combine(loser))
    gate:resolve()
    return afterwards and afterwards(loser)
  end)
  ev.run()
  local errors = {}
  for index, report in ipairs(reports) do
    errors[index] = report.err
  end
  return errors
end

helpers.each_mode(function(mode)
  for caller, call in pairs { ["main code"] = pcall, ["a task"] = ev.run } do
    describe("a late failure, for " .. caller .. ",", function()
      for name, combine in pairs(LETTING_GO) do
        it("is reported once after " .. name, function()
          assert.same({ "late" }, reported_after(call, combine))
        end)

        it("is not reported after " .. name .. " if something else awaits it", function()
          assert.same({}, reported_after(call, combine, helpers.failure_of))
        end)
      end

      it("is tolerated by await_any", function()
        local function any(loser)
          return ev.await_any { loser, ev.spawn(error, "early"), ev.sleep(0) }
        end
        assert.same({}, reported_after(call, any))
      end)
    end)
  end

  describe("the second failure of an await_all", function()
    it("is reported, though it came before the call", function()
      local reports <close> = helpers.collect_reports()
      local all = ev.await_all { ev.spawn(error, "first", 0), ev.spawn(error, "second", 0) }
      assert.equal("first", helpers.failure_of(all))
      ev.run()
      assert.same({ 1, "second" }, { #reports, reports[1].err })
    end)
  end)

  describe("a failure that the on_error handler causes", function()
    for name, cause in pairs {
      itself = "error 'again'",
      ["in a task"] = "ev.spawn(function() ev.await(ev.sleep(0)) ev.spawn(error, 'again') end)",
      ["in a handler"] = "ev.sleep(0):next(function() error 'again' end)",
      ["in a promise"] = "ev.promise():reject 'again'",
      ["in a late item of a map"] = [[ev.map({ 1, 2 }, function(item)
        ev.await(ev.sleep(0))
        if item == 2 then ev.spawn(error, "again") end
      end, { limit = 1 })]],
    } do
      it(name .. " goes to stderr", function()
        local source = [[
          local ev = require "evloop"
          ev.on_error(function(err) print(err) %s end)
          ev.spawn(error, "first", 0)
          pcall(ev.run)
        ]]
        local _, stdout, stderr = helpers.run_lua(source:format(cause), { mode = mode })
        assert.equal("first\n", stdout)
        assert.matches("unobserved failure: .*again", stderr)
      end)
    end
  end)

  describe("the message of a time-out", function()
    helpers.each_caller(function(it)
      it("says what timed out", function()
        local function message(input)
          return helpers.failure_of(ev.timeout(input, 1)).message
        end
        assert.matches("after 1 ms, waiting for timer due in %d+ ms", message(ev.sleep(60000)))
        assert.matches("waiting for receive on channel", message(sync.channel():receive()))
        assert.matches(
          "waiting for acquire on mutex",
          message((function()
            local lock = sync.mutex()
            await(lock:acquire())
            return lock:acquire()
          end)())
        )
        local task = ev.spawn(await, ev.promise())
        assert.matches("waiting for task spawned at .*losers_spec.lua:%d+", message(task))
      end)
    end)
  end)
end)
