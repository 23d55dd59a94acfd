local programs = require "spec.support.programs"

describe("the signal behind safe points #loop_thread", function()
  for _, kind in ipairs { "plain", "siginfo" } do
    it("is passed on to an earlier " .. kind .. " handler, after a stop too", function()
      local source = [[
        local function deliveries()
          local before = sys.signals_counted()
          sys.raise "URG"
          return sys.signals_counted() - before
        end
        sys.handle_signal("URG", %q)
        for _ = 1, 2 do
          busy.start()
          print(deliveries())
          do
            local ticker <close> = busy.ticker()
            ticker:spin()
          end
          ev.event_loop_stop()
          sys.sleep(1)
          print(deliveries())
        end
      ]]
      assert.equal("1\n1\n1\n1\n", (programs.output(source:format(kind))))
    end)
  end

  it("works where it was ignored before", function()
    local stdout = programs.output [[
      sys.handle_signal("URG", "ignore")
      busy.start()
      local ticker <close> = busy.ticker()
      ticker:spin()
      print "ticked"
    ]]
    assert.equal("ticked\n", stdout)
  end)

  it("is harmless when somebody else sends it, to either thread", function()
    local stdout = programs.output [[
      busy.start()
      sys.raise "URG"
      ev.await(busy.on_loop_thread(function()
        sys.raise "URG"
        busy.work(1)
      end))
      local sender, began = sys.signal_later(5, "URG"), ev.now()
      ev.await(ev.sleep(30))
      print(ev.now() - began >= 30, sys.waitpid(sender))
    ]]
    assert.equal("true\texit\t0\n", stdout)
  end)

  it("does not break a blocking read in main code", function()
    local stdout = programs.output [[
      busy.start()
      local ticker <close> = busy.ticker()
      local child = io.popen "sleep 0.05; echo late"
      print(child:read "l", child:close())
    ]]
    assert.equal("late\ttrue\texit\t0\n", stdout)
  end)
end)

describe("event_loop_start { interrupt = false } #loop_thread", function()
  it("uses no signal and no hook, so tasks wait for main code to await", function()
    local stdout = programs.output [[
      sys.handle_signal("URG", "plain")
      ev.await(ev.sleep(1)) -- Ctrl-C is handled from the first wait on
      local before = table.concat(sys.dispositions(), " ")
      assert(busy.start { interrupt = false })
      local ticker <close> = busy.ticker()
      print("interruptions", sys.sleep(20), "hook", (debug.gethook()))
      print("ticks", ticker:during(busy.work, 20))
      print("same handlers", table.concat(sys.dispositions(), " ") == before)
      print("on the loop thread", ev.await(busy.on_loop_thread(sys.thread_id)) ~= sys.thread_id())
      print("signals", sys.signals_counted())
    ]]
    local expected = "interruptions\t0\thook\tnil\nticks\t0\nsame handlers\ttrue\n"
      .. "on the loop thread\ttrue\nsignals\t0\n"
    assert.equal(expected, stdout)
  end)

  it("holds for one start only, and can be stopped while the thread waits for the lock", function()
    local stdout = programs.output [[
      local ticker <close> = busy.ticker()
      for _, options in ipairs { {}, { interrupt = false }, { interrupt = true } } do
        busy.start(options)
        if options.interrupt == false then
          print(ticker:during(busy.work, 20))
        else
          ticker:spin()
          print "ticked"
        end
        ev.event_loop_stop()
      end
    ]]
    assert.equal("ticked\n0\nticked\n", stdout)
  end)
end)
