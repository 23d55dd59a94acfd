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

describe("Ctrl-C #signals", function()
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

    local CLEANS_UP = [[
      local function guard(clean_up)
        return setmetatable({}, { __close = function() ev.shield(clean_up) end })
      end
      local function tidy()
        ev.await(ev.sleep(20))
        print "cleaned up"
        io.stdout:flush()
      end
      local function spin() while true do sys.now() end end
      local function start(clean_up)
        return ev.spawn(function()
          local _ <close> = guard(clean_up)
          ev.await(ev.sleep(600000))
        end)
      end
    ]]

    local function ended(body)
      local stdout, stderr = programs.expect_status(1, programs.run(CLEANS_UP .. body, mode))
      assert.matches("interrupted!", stderr)
      return stdout, stderr
    end

    it("lets the clean-up of every task await, and reports its failure", function()
      local stdout, stderr = ended [[
        start(tidy)
        start(function() tidy(); error "untidy" end)
        sys.signal_later(30, "INT")
        ev.run()
      ]]
      assert.equal("cleaned up\ncleaned up\n", stdout)
      assert.matches("unobserved failure: [^\n]*untidy", stderr)
    end)

    it("bounds clean-up that waits or spins", function()
      local stdout = ended [[
        start(tidy)
        start(function() ev.await(ev.sleep(600000)) end)
        start(function() tidy(); ev.await(ev.sleep(20)); spin() end)
        sys.signal_later(30, "INT")
        ev.run()
      ]]
      assert.equal("cleaned up\ncleaned up\n", stdout)
    end)

    it("ends the program at once the second time", function()
      local source = CLEANS_UP
        .. [[
        start(function() sys.raise "INT"; tidy() end)
        sys.signal_later(30, "INT")
        ev.run()
      ]]
      assert.equal("", (programs.expect_status(130, programs.run(source, mode))))
    end)

    it("cancels nothing if the script catches it", function()
      assert_interrupted [[
        local task = ev.spawn(ev.await, forever)
        local _, err = pcall(function() press_soon(); ev.run() end)
        ev.await(ev.sleep(1))
        assert(task:state() == "pending")
        task:cancel()
        error(err)
      ]]
    end)

    it("stops a task that spins, whose clean-up can await", function()
      local stdout = ended [[
        ev.run(function()
          local _ <close> = guard(tidy)
          sys.signal_later(30, "INT")
          spin()
        end)
      ]]
      assert.equal("cleaned up\n", stdout)
    end)

    -- The first spin sends the signal: a task that was still waiting would rightly go on.
    local SPINS = [[
      local function spin()
        if not sender then press_soon() end
        while true do sys.now() end
      end
      ev.run(function() %s end)
    ]]

    for how, body in pairs {
      ["before any wait"] = "spin()",
      ["after a wait"] = "ev.await(ev.sleep(10)); spin()",
      ["inside pcall"] = "ev.await(ev.sleep(10)); while true do pcall(spin) end",
      ["in a generator"] = "ev.coroutine.wrap(spin)()",
      ["after the task that it spawned"] = "ev.spawn(spin); spin()",
    } do
      it("stops a task that spins " .. how, function()
        assert_interrupted(SPINS:format(body))
      end)
    end

    for _, next_handler in ipairs { "tidy", "spin" } do
      it("reports a stopped task's failure that is followed by " .. next_handler, function()
        local _, stderr = ended(([[
          ev.run(pcall, function()
            local _ <close> = guard(%s)
            local _ <close> = guard(function() error("untidy", 0) end)
            sys.signal_later(30, "INT")
            spin()
          end)
        ]]):format(next_handler))
        assert.matches("unobserved failure: untidy", stderr)
        assert.equal(1, select(2, stderr:gsub("unobserved failure", "")), stderr)
      end)
    end

    it("stops a task that spins while main code spawns it, also after INT was watched", function()
      assert_interrupted(CLEANS_UP .. [[
        local watch = require("evloop.signal").watch "INT"
        press_soon()
        assert(ev.await(watch:receive()) == "INT")
        watch:close()
        press_soon()
        ev.spawn(spin)
      ]])
    end)

    it("works for each line at the prompt, and cancels no other task there #unchecked", function()
      local path = helpers.temporary_path()
      assert(assert(io.open(path, "w")):write(table.concat({
        'ev, sys = require "evloop", require "sys"',
        mode == "background" and "ev.event_loop_start()" or "",
        "task = ev.spawn(ev.await, ev.sleep(600000))",
        'function spin() sys.signal_later(30, "INT"); while true do sys.now() end end',
        "ev.await(ev.spawn(spin))",
        "ev.await(ev.spawn(spin))",
        'ev.await(ev.spawn(function() error "bad" end))',
        'print("it is " .. task:state()); task:cancel()\n',
      }, "\n"))):close()
      local command = "exec timeout -s KILL 30 '%s' -i <'%s' 2>&1"
      local pipe <close> = assert(io.popen(command:format(os.getenv "EVLOOP_LUA", path)))
      local output = pipe:read "a"
      os.remove(path)
      assert.matches("interrupted!.*interrupted!.*bad\nraised at:.*it is pending", output)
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
        ev.await(ev.sleep(1))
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
        ev.await(ev.sleep(1))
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
