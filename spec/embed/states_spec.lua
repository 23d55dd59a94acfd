local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- Runs `source` in the host many_states, with the locals `sys` and `PRELUDE`.
local function output(source)
  local opening = ('local sys, PRELUDE = require "sys", %q; '):format(programs.PRELUDE)
  return programs.host_script_output("many_states", opening .. source)
end

describe("many states in a process", function()
  it("leave no descriptor, thread or memory behind after 1,000 rounds", function()
    local report =
      programs.host_output("state_rounds", "spec/stress/scenarios/pending_work.lua 1000")
    local descriptors, threads, mappings, heap_bytes =
      report:match "^descriptors=(%S+)\nthreads=(%S+)\nmappings=(%S+)\nheap_bytes=(%S+)\n$"
    assert.equal("0", descriptors, report)
    assert.equal("0", threads, report)
    -- A sanitizer brings its own allocator, and its own check for leaks.
    if not helpers.sanitized then
      assert.is_true(tonumber(mappings) < 20, report)
      assert.is_true(tonumber(heap_bytes) < 4096, report)
    end
  end)

  it("each have a loop of their own", function()
    local printed = output [[
      local first, second = new_state(), new_state()
      first:run(PRELUDE .. "task = ev.spawn(ev.await, ev.sleep(1))")
      second:run(PRELUDE .. "busy.start(); ev.await(ev.sleep(10)); ev.run()")
      first:run(PRELUDE .. "print(task:state(), ev.event_loop_running())")
      second:close()
      first:run(PRELUDE .. "ev.run(); print(task:state())")
      first:close()
    ]]
    assert.equal("pending\tfalse\nfulfilled\n", printed)
  end)

  it("can run on several threads at once", function()
    local printed = output [[
      on_threads(4, PRELUDE .. [=[
        local started = busy.start()
        local ticker <close> = busy.ticker()
        for _ = 1, 10 do
          if started then ticker:spin() end
          ev.await(ev.sleep(1))
        end
        io.write "finished\n"
      ]=])
    ]]
    assert.equal(("finished\n"):rep(4), printed)
  end)

  it("on one thread each get safe points, whichever is closed first #threads", function()
    local printed = output [[
      local states = { new_state(), new_state(), new_state() }
      for _, state in ipairs(states) do
        state:run(PRELUDE .. "busy.start(); ticker = busy.ticker(); ticker.task:unref()")
      end
      for _, index in ipairs { 2, 1, 1 } do
        for _, state in ipairs(states) do state:run "ticker:spin(3); io.write '.'" end
        table.remove(states, index):close()
      end
    ]]
    assert.equal("......", printed)
  end)

  it("survive the safe points' signal once all that used evloop are closed #threads", function()
    local printed = output [[
      sys.handle_signal("URG", "plain")
      local state = new_state()
      state:run(PRELUDE .. "busy.start(); local t <close> = busy.ticker(); t:spin()")
      state:close()
      sys.sleep(1)
      local before = sys.signals_counted()
      sys.raise "URG"
      print(sys.signals_counted() - before)
    ]]
    assert.equal("1\n", printed)
  end)
end)
