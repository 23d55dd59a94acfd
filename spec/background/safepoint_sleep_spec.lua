-- Safe points are asked for with a signal, which must not show in main code's system calls.
local programs = require "spec.support.programs"

-- ThreadSanitizer puts off a signal's handler, except in the first two.
local CALLS = os.getenv "EVLOOP_SANITIZE" == "thread" and { "nanosleep", "poll" }
  or { "nanosleep", "poll", "select", "deadline", "epoll" }

describe("with a task due every millisecond, #loop_thread #resumed_sleeps", function()
  for _, call in ipairs(CALLS) do
    it("none of 1,000 sleeps in " .. call .. " is cut short", function()
      local source = [[
        ev.every(1, function() end):unref()
        sys.sleep_in(%q, 1)
        busy.start()
        local short = 0
        for round = 1, 1000 do
          local ms = round == 1 and 50 or 1
          local began = sys.now()
          local whole = sys.sleep_in(%q, ms) and sys.now() - began >= ms
          short = short + (whole and 0 or 1)
          busy.work(round %% 8 / 20)
        end
        print(short)
      ]]
      assert.equal("0\n", (programs.output(source:format(call, call))))
    end)

    it("tasks run between sleeps in " .. call .. " that follow a computation", function()
      local source = [[
        local ticker <close> = busy.ticker()
        busy.start()
        busy.work(30)
        local target, deadline = ticker.count + 5, busy.deadline()
        while ticker.count < target and sys.now() < deadline do
          sys.sleep_in(%q, 20)
        end
        print(ticker.count >= target)
      ]]
      assert.equal("true\n", (programs.output(source:format(call))))
    end)
  end

  it("tasks run between writes to a slow reader, which gets every byte #prompt_signals", function()
    local stdout = programs.output [[
      local slow = "while dd bs=65536 count=1 iflag=fullblock status=none | wc -c | grep -vx 0; "
        .. "do sleep 0.01; done"
      local pipe, piece = io.popen(slow, "w"), ("x"):rep(2 * 65536)
      local ticker <close> = busy.ticker()
      busy.start()
      local writes = 0
      while ticker.count < 5 and writes < 300 do
        assert(pipe:write(piece))
        writes = writes + 1
      end
      local count = ticker.count
      pipe:close()
      print(count >= 5, writes)
    ]]
    local pieces, writes = stdout:match "^([%d\n]*)true\t(%d+)\n$"
    assert.equal(("65536\n"):rep(2 * assert(writes, stdout)), pieces)
  end)

  it("another signal still ends a sleep", function()
    local stdout = programs.output [[
      sys.handle_signal("INT", "plain")
      ev.every(1, function() end):unref()
      busy.start()
      local whole, how, status
      repeat -- A signal that came before any sleep began is sent again.
        local before, sender = sys.signals_counted(), sys.signal_later(100, "INT")
        while sys.signals_counted() == before do
          whole = sys.sleep_in("nanosleep", 999)
        end
        how, status = sys.waitpid(sender)
      until whole ~= nil
      print(whole, how, status)
    ]]
    assert.equal("false\texit\t0\n", stdout)
  end)
end)
