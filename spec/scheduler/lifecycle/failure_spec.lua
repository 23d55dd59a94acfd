local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local collect_reports, failure_of = helpers.collect_reports, helpers.failure_of

local function fail(err)
  return spawn(error, err, 0)
end

local function errors_in(reports)
  local errors = {}
  for i, report in ipairs(reports) do
    errors[i] = report.err
  end
  return errors
end

local function count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

describe("an error object", function()
  it("has a code and a message, and works as text", function()
    local cancelled = ev.promise()
    cancelled:cancel()
    local errors = {
      cancelled = failure_of(cancelled),
      timeout = failure_of(ev.timeout(ev.promise(), 0)),
      deadlock = failure_of(ev.promise()),
    }
    for code, err in pairs(errors) do
      assert.equal(code, err.code)
      assert.matches("%a", err.message)
      assert.equal(err.message, tostring(err))
      assert.equal("<" .. err.message, "<" .. err)
      assert.equal(err.message .. 1, err .. 1)
      assert.equal(err.message .. err.message, err .. err)
    end
  end)
end)

describe("an unobserved failure", function()
  it("is reported after 2 s, while the program goes on", function()
    local reported, started = ev.promise(), ev.now()
    local previous = ev.on_error(function(err)
      reported:resolve(err)
    end)
    finally(function()
      ev.on_error(previous)
    end)
    local still_referenced = fail "overdue"
    assert.equal("overdue", ev.with_event_loop(await, ev.timeout(reported, 30000)))
    assert.is_true(ev.now() - started >= 2000)
    assert.equal("overdue", failure_of(still_referenced))
  end)

  helpers.each_mode(function(mode)
    local function run_child(source)
      return helpers.run_lua('local ev = require "evloop"\n' .. source, { mode = mode })
    end

    it("is reported once when run ends, in order, with the very value", function()
      local reports <close> = collect_reports()
      local err, plain = {}, ev.promise()
      local task = fail(err)
      plain:reject "plain"
      sleep(0):next(function()
        error("handler", 0)
      end)
      ev.run()
      ev.run()
      assert.same({ err, "plain", "handler" }, errors_in(reports))
      assert.equal(err, reports[1].err)
      assert.equal(err, failure_of(task))
    end)

    it("is reported though its promise was collected", function()
      local reports <close> = collect_reports()
      fail "dropped"
      collectgarbage()
      collectgarbage()
      ev.run()
      assert.same({ "dropped" }, errors_in(reports))
    end)

    it("comes with where it was raised and where it was spawned", function()
      local reports <close> = collect_reports()
      local body = load("local ev = ...\nev.await(ev.sleep(0))\nerror {}", "=raiser")
      load("local ev, body = ...\nev.spawn(body, ev)", "=spawner")(ev, body)
      ev.run()
      assert.matches("raiser:3", reports[1].traceback)
      assert.matches("spawner:2", reports[1].traceback)
    end)

    it("is reported once, at the end of the awaits and chains it went through", function()
      local reports <close> = collect_reports()
      spawn(await, ev.await_all { fail("deep"):next(tostring):finally(os.time) })
      ev.run()
      assert.same({ "deep" }, errors_in(reports))
    end)

    for how, observe in pairs {
      ["awaited"] = failure_of,
      ["chained on"] = function(p)
        p:catch(tostring)
      end,
      ["combined"] = function(p)
        ev.await_all_settled { p }
      end,
    } do
      it("is not reported once it is " .. how .. ", even turns later", function()
        local reports <close> = collect_reports()
        local task = fail "seen"
        await(sleep(1))
        observe(task)
        ev.run()
        assert.same({}, reports)
      end)
    end

    it("is not observed by asking for its state", function()
      local reports <close> = collect_reports()
      assert.equal("rejected", fail("peeked"):state())
      ev.run()
      assert.same({ "peeked" }, errors_in(reports))
    end)

    it("is never a cancellation, however far that spreads", function()
      local reports <close> = collect_reports()
      local task = spawn(await, ev.promise())
      spawn(await, ev.await_all { task:next(tostring) })
      task:cancel()
      ev.promise():cancel()
      ev.run()
      assert.same({}, reports)
    end)

    it("can be the failure of a task's clean-up after a time-out", function()
      local reports <close> = collect_reports()
      local task = spawn(function()
        pcall(await, ev.promise())
        error("clean-up failed", 0)
      end)
      assert.equal("timeout", failure_of(ev.timeout(task, 0)).code)
      ev.run()
      assert.same({ "clean-up failed" }, errors_in(reports))
    end)

    describe("with on_error", function()
      it("goes to the newest handler, and the one before is returned", function()
        assert.is_nil(ev.on_error(print))
        assert.equal(print, ev.on_error(nil))
        local outer <close> = collect_reports()
        local inner <close> = collect_reports()
        fail "newest"
        ev.run()
        assert.same({ 0, 1 }, { #outer, #inner })
      end)

      it("goes to a handler that may await", function()
        local seen
        ev.on_error(function(err)
          await(sleep(1))
          seen = err
        end)
        fail "patient"
        ev.run()
        assert.equal("patient", seen)
      end)

      it("keeps stderr quiet and the status 0", function()
        local status, stdout, stderr = run_child [[
          ev.on_error(function(err) print("handled", err) end)
          ev.spawn(error, "during run", 0)
          ev.run()
          ev.spawn(error, "at close", 0)
        ]]
        assert.same(
          { 0, "handled\tduring run\nhandled\tat close\n", "" },
          { status, stdout, stderr }
        )
      end)

      it("has the handler's own failure go to stderr, once", function()
        local _, stdout, stderr = run_child [[
          ev.on_error(function() print "called"; error("handler " .. "broke", 0) end)
          ev.spawn(error, "first", 0)
          pcall(ev.run)
        ]]
        assert.equal("called\n", stdout)
        assert.equal(1, count(stderr, "handler broke"))
      end)
    end)

    describe("without on_error", function()
      it("goes to stderr, and makes run raise, once", function()
        local status, stdout, stderr = run_child [[
          ev.spawn(function() error("lost in a task") end)
          print(select(2, pcall(ev.run)).code)
          print(pcall(ev.run))
        ]]
        assert.same({ 0, "unobserved\ntrue\n" }, { status, stdout })
        assert.matches("^evloop: unobserved failure: [^\n]*lost in a task", stderr)
        assert.matches("spawned at [^\n]*:2\n", stderr)
        assert.equal(1, count(stderr, "lost in a task"))
      end)

      it("fails a script that ends in run", function()
        local status, _, stderr = run_child [[ev.run(function() ev.spawn(error, "lost") end)]]
        assert.equal(1, status)
        assert.matches("unobserved failure: lost", stderr)
      end)

      it("goes to stderr when the state closes, whatever the error value is", function()
        local status, _, stderr = run_child [[
          ev.promise():reject()
          ev.promise():reject {}
          ev.promise():reject(setmetatable({}, { __tostring = function() return "described" end }))
          ev.promise():reject(setmetatable({}, { __tostring = error }))
        ]]
        assert.equal(0, status)
        assert.equal(4, count(stderr, "evloop: unobserved failure: "))
        assert.matches("described", stderr)
      end)
    end)
  end)
end)
