local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

local DEFINITIONS = [[
  local function on_close(fn) return setmetatable({}, { __close = fn }) end
  local function wait_forever() ev.await(ev.sleep(600000)) end
  local function park(name, wait)
    return ev.spawn(function()
      local _ <close> = on_close(function() print("closed " .. name) end)
      ;(wait or wait_forever)()
    end)
  end
]]

local function sorted_lines(text)
  local lines = {}
  for line in text:gmatch "[^\n]+" do
    lines[#lines + 1] = line
  end
  table.sort(lines)
  return lines
end

local function cut_short(stderr)
  return tonumber(stderr:match "evloop: (%d+) task%S* cut short")
end

describe("closing the state", function()
  helpers.each_mode(function(mode)
    local function run(source, status)
      return programs.expect_status(status or 0, programs.run(DEFINITIONS .. source, mode))
    end

    it("reports the failures of <close> handlers, but none that it caused", function()
      local _, stderr = run [[
        local function park_with(handler)
          ev.spawn(function()
            local _ <close> = on_close(handler)
            wait_forever()
          end):unref()
        end
        local newer
        park_with(wait_forever)
        park_with(function() ev.spawn(print) end)
        park_with(function() ev.await(newer) end)
        park_with(function() ev.promise():reject(select(2, pcall(wait_forever))) end)
        park_with(function() error({ code = "closed", message = "a real one" }) end)
        newer = park("newer"):unref()
      ]]
      assert.equal(1, select(2, stderr:gsub("evloop:", "")), stderr)
      assert.not_matches("the loop is closed", stderr)
      assert.not_matches("cancelled", stderr)
    end)

    it("reports a failure that is followed by a <close> handler which has to wait", function()
      local _, stderr = run [[
        local handlers = {
          none = function() return wait_forever() end,
          both = function(_, err) wait_forever() end,
          varargs = function(...) wait_forever() end,
          mixed = function(_, ...) coroutine.wrap(function(...) end)(1, 2); wait_forever() end,
        }
        for name, handler in pairs(handlers) do
          ev.spawn(function()
            local _ <close> = on_close(handler)
            local _ <close> = on_close(wait_forever)
            local _ <close> = on_close(function() error(name, 0) end)
            local _ <close> = on_close(function() return pcall(error, "caught") end)
            wait_forever()
          end):unref()
        end
        ev.spawn(function()
          local _ <close> = on_close(wait_forever)
          error("failing", 0)
        end):unref()
        ev.spawn(ev.coroutine.wrap(function()
          local _ <close> = on_close(wait_forever)
          local _ <close> = on_close(function() error("generator", 0) end)
          wait_forever()
        end)):unref()
      ]]
      local reported = {}
      for name in stderr:gmatch "unobserved failure: ([^\n]*)" do
        reported[#reported + 1] = name
      end
      table.sort(reported)
      assert.same({ "both", "failing", "generator", "mixed", "none", "varargs" }, reported)
    end)

    it("reports such a failure under a debug hook, which still gets its own events", function()
      local stdout, stderr = run [[
        ev.spawn(pcall, function()
          local events = {}
          local _ <close> = on_close(function() print(events.line, events.call) end)
          local _ <close> = on_close(wait_forever)
          local _ <close> = on_close(function() events = {}; error("hooked", 0) end)
          debug.sethook(function(event) events[event] = true end, "l")
          wait_forever()
        end):unref()
      ]]
      assert.equal("true\tnil\n", stdout)
      assert.equal("evloop: unobserved failure: hooked\n", stderr)
    end)

    it("prints a failure whose on_error handler needs the loop", function()
      local _, stderr = run [[
        ev.event_loop_stop()
        ev.on_error(wait_forever)
        ev.spawn(error, "the real one", 0)
      ]]
      assert.matches("unobserved failure: the real one", stderr)
      assert.not_matches("the loop is closed", stderr)
    end)

    it("closes the tasks, but does not count them, when an error ends the script", function()
      local stdout, stderr = run([[park "one"; error "broken"]], 1)
      assert.matches("closed one", stdout)
      assert.matches("broken", stderr)
      assert.is_nil(cut_short(stderr))
    end)

    it("says nothing when every task has ended", function()
      local _, stderr = run [[
        ev.await(ev.spawn(ev.await, ev.sleep(1)))
        local unawaited = { ev.sleep(600000), ev.promise() }
      ]]
      assert.equal("", stderr)
    end)

    it(
      "runs the <close> handlers of each unfinished task once, and counts those tasks #unix",
      function()
        local stdout, stderr = run [[
        park "sleeper"
        park("reader", function() ev.await(ev.readable((sys.pipe()))) end)
        park("waiter", function() ev.await(ev.promise()) end)
        park("yielder", function() while true do coroutine.yield() end end)
        collectgarbage()
      ]]
        assert.same(
          { "closed reader", "closed sleeper", "closed waiter", "closed yielder" },
          sorted_lines(stdout)
        )
        assert.equal(4, cut_short(stderr))
      end
    )

    it("runs the handlers of a generator that a task is waiting in", function()
      local stdout = run [[
        park("task", ev.coroutine.wrap(function()
          local _ <close> = on_close(function() print "closed generator" end)
          wait_forever()
        end))
      ]]
      assert.equal("closed generator\nclosed task\n", stdout)
    end)

    it("cleans up after unref'd tasks without counting them", function()
      local stdout, stderr = run [[park("quiet"):unref()]]
      assert.equal("closed quiet\n", stdout)
      assert.equal("", stderr)
      assert.equal(1, cut_short(select(2, run [[park("quiet"):unref(); park "counted"]])))
    end)

    it("runs a task's handlers while the files that it opened are still open", function()
      local stdout = run [[
        local opened = ev.promise()
        ev.spawn(function()
          local early = io.tmpfile()
          local _ <close> = on_close(function() print("early", io.type(early)) end)
          ev.await(ev.sleep(1))
          local late = io.tmpfile()
          local _ <close> = on_close(function() print("late", io.type(late)) end)
          opened:resolve()
          wait_forever()
        end)
        ev.await(opened)
      ]]
      assert.equal("late\tfile\nearly\tfile\n", stdout)
    end)

    it("goes on after a handler that fails or awaits", function()
      local stdout, stderr = run [[
        park("first", function()
          local _ <close> = on_close(function() error "broken handler" end)
          wait_forever()
        end)
        park("second", function()
          local _ <close> = on_close(wait_forever)
          wait_forever()
        end)
        park "third"
      ]]
      assert.same({ "closed first", "closed second", "closed third" }, sorted_lines(stdout))
      assert.equal(3, cut_short(stderr))
    end)

    it("cleans up when main code ends with an error", function()
      local stdout, stderr = run([[park "task"; error "main failed"]], 1)
      assert.equal("closed task\n", stdout)
      assert.matches("main failed", stderr)
    end)

    it('makes calls from older finalisers raise "closed"', function()
      local source = [[
        local calls
        local older = setmetatable({}, {
          __gc = function()
            for name, call in pairs(calls) do
              local ok, err = pcall(table.unpack(call))
              if ok or err.code ~= "closed" then print(name, ok, err) end
            end
            print "tried them all"
          end,
        })
        local ev = require "evloop"
        if %s then ev.event_loop_start() end
        local p = ev.promise()
        calls = {
          await = { ev.await, p }, await_all = { ev.await_all, { p } }, cancel = { p.cancel, p },
          next = { p.next, p, print }, promise = { ev.promise }, race = { ev.race, { p } },
          readable = { ev.readable, 0 }, resolve = { ev.resolve, p }, run = { ev.run },
          sleep = { ev.sleep, 1 }, spawn = { ev.spawn, print }, start = { ev.event_loop_start },
          step = { ev.step }, timeout = { ev.timeout, p, 1 },
        }
        _G.kept = older
      ]]
      local stdout = programs.expect_status(0, helpers.run_lua(source:format(mode == "background")))
      assert.equal("tried them all\n", stdout)
    end)

    it("happens on os.exit(code, true) in main code", function()
      local stdout, stderr = run([[park "task"; os.exit(3, true)]], 3)
      assert.equal("closed task\n", stdout)
      assert.equal(1, cut_short(stderr))
    end)
  end)

  local function exit_specs(mode, when, way)
    local function run(closes)
      local exit = ('park "other"; local function exit() os.exit(3, %s) end; '):format(closes)
      return programs.expect_status(3, programs.run(DEFINITIONS .. exit .. way, mode))
    end

    it("happens on os.exit(code, true) in a task " .. when, function()
      assert.equal("closed other\n", (run(true)))
    end)

    it("is skipped by os.exit(code) in a task " .. when, function()
      local stdout, stderr = run(false)
      assert.equal("", stdout .. stderr)
    end)
  end

  helpers.each_mode(function(mode)
    exit_specs(mode, "before its first wait", "ev.spawn(exit)")
    exit_specs(mode, "while main code awaits", "ev.sleep(10):next(exit); wait_forever()")
  end)

  helpers.in_mode("background", function(mode)
    exit_specs(mode, "while main code is busy", "busy.on_loop_thread(exit); busy.work(10000)")
  end)
end)
