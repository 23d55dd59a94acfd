local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- The stock interpreter turns SIGINT into an error that says "interrupted!". Each program sends the
-- signal from inside its pcall, and would otherwise outlast its time limit.
local PROGRAM = [[
  local forever, sender = ev.sleep(600000), nil
  local function press_soon(thread) sender = sys.signal_later(30, "INT", thread) end
  local ok, err = pcall(function() %s end)
  if sender then sys.waitpid(sender) end
  print(ok, tostring(err):match "interrupted!" or err)
  print(ev.await(ev.spawn(function()
    ev.await(ev.sleep(1))
    return "the loop still works"
  end)))
]]

local function interruption_check(mode)
  return function(body)
    local stdout = programs.output(PROGRAM:format(body), mode)
    assert.equal("false\tinterrupted!\nthe loop still works\n", stdout)
  end
end

describe("Ctrl-C #unix", function()
  helpers.each_mode(function(mode)
    local assert_interrupted = interruption_check(mode)

    it("ends an await", function()
      assert_interrupted "press_soon(); ev.await(forever)"
    end)

    it("ends an await of a descriptor", function()
      assert_interrupted "press_soon(); ev.await(ev.readable((sys.pipe())))"
    end)

    it("ends an await in a coroutine of main code", function()
      assert_interrupted "press_soon(); coroutine.wrap(ev.await)(forever)"
    end)

    it("ends run", function()
      assert_interrupted "press_soon(); ev.run(ev.await, forever)"
    end)

    it("ends an await while tasks are always ready", function()
      assert_interrupted [[
        ev.spawn(function()
          while true do coroutine.yield() end
        end)
        press_soon()
        ev.await(forever)
      ]]
    end)

    it("ends an await when it comes during a task, which is left unharmed", function()
      assert_interrupted [[
        local awaiting = ev.promise()
        local task = ev.spawn(function()
          ev.await(awaiting)
          ev.await(ev.sleep(5))
          sys.raise "INT"
          busy.work(1)
          return "unharmed"
        end)
        local _, err = pcall(function()
          awaiting:resolve()
          ev.await(forever)
        end)
        assert(ev.await(task) == "unharmed")
        error(err)
      ]]
    end)

    it("ends main code that is busy beside a task", function()
      assert_interrupted "local ticker <close> = busy.ticker(); press_soon(); busy.work(10000)"
    end)

    it("leaves no waiter behind to keep the loop alive", function()
      assert_interrupted [[
        local _, err = pcall(function()
          press_soon()
          ev.await(forever)
        end)
        ev.run()
        error(err)
      ]]
    end)

    it("ends the program, after its tasks' clean-up, when nothing catches it", function()
      local source = [[
        local task = ev.spawn(function()
          local _ <close> = setmetatable({}, { __close = function() print "cleaned up" end })
          ev.await(ev.sleep(600000))
        end)
        sys.signal_later(30, "INT")
        ev.await(task)
      ]]
      local stdout, stderr = programs.expect_status(1, programs.run(source, mode))
      assert.equal("cleaned up\n", stdout)
      assert.matches("interrupted!", stderr)
    end)

    local ON_A_WORKER = [[
      local worker = require "evloop.worker"
      local function press_on(w, activity)
        local thread = ev.await(w:work(sys.thread_id))
        local job = w:work(activity)
        press_soon(thread)
        return job
      end
    ]]

    for activity, body in pairs {
      ["is idle"] = "",
      ["spins"] = "while true do sys.now() end",
      ["is in a C call"] = "sys.sleep(200)",
    } do
      it(
        "ends an await when it is delivered to a worker that " .. activity .. " #threads",
        function()
          assert_interrupted(ON_A_WORKER .. ([[
          local w <close> = worker.pool(1)
          press_on(w, function() %s end)
          ev.await(forever)
        ]]):format(body))
        end
      )
    end

    it("ends an await when it is delivered to a worker's worker #threads", function()
      assert_interrupted(ON_A_WORKER .. [[
        local w <close> = worker.pool(1)
        press_soon(ev.await(w:work(function()
          INNER = worker.pool(1)
          return ev.await(INNER:work(sys.thread_id))
        end)))
        ev.await(forever)
      ]])
    end)

    it("ends an await through a worker that was made while INT was watched #threads", function()
      assert_interrupted(ON_A_WORKER .. [[
        local watch = require("evloop.signal").watch "INT"
        local w <close> = worker.pool(1)
        watch:close()
        press_on(w, os.time)
        ev.await(forever)
      ]])
    end)

    it("is relayed again after the program has set its handler anew #threads", function()
      local source = ON_A_WORKER
        .. [[
        local function handler() return sys.dispositions()[2] end
        sys.handle_signal("INT", "plain")
        local own, w = handler(), worker.pool(1)
        local relay = handler()
        sys.handle_signal("INT", "plain")
        ev.await(ev.sleep(200))
        print(relay ~= own, handler() == relay)
        ev.await(w:work(sys.raise, "INT"))
        repeat ev.await(ev.sleep(1)) until sys.signals_counted() > 0
        ev.await(w:close())
        print(sys.signals_counted(), handler() == own)
      ]]
      assert.equal("true\ttrue\n1\ttrue\n", (programs.output(source, mode)))
    end)

    it("is not blocked on a worker, and gets its handler back after the last #threads", function()
      assert_interrupted(ON_A_WORKER .. [[
        local before, w = table.concat(sys.dispositions(), " "), worker.pool(2)
        assert(next(ev.await(w:work(sys.blocked_signals))) == nil)
        ev.await(w:close())
        assert(table.concat(sys.dispositions(), " ") == before)
        press_soon()
        ev.await(forever)
      ]])
    end)
  end)

  helpers.in_mode("background", function(mode)
    local assert_interrupted = interruption_check(mode)

    it("ends an await when it is delivered to the sleeping loop thread", function()
      assert_interrupted [[
        press_soon(ev.await(busy.on_loop_thread(sys.thread_id)))
        ev.await(forever)
      ]]
    end)

    it("ends an await under interrupt = false", function()
      assert_interrupted [[
        ev.event_loop_stop()
        ev.event_loop_start { interrupt = false }
        press_soon()
        ev.await(forever)
      ]]
    end)
  end)
end)
