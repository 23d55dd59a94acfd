-- The interactive prompt of `lua`, on a terminal.
local stock = require "spec.support.stock"

local START = { "> ", 'ev = require "evloop"; ev.event_loop_start()\n' }
local SOON = { "> ", 'ev.spawn(function() ev.await(ev.sleep(200)); print("ti" .. "ck") end);\n' }

describe("at the prompt, #loop_thread #readline #terminal", function()
  it("tasks run between lines and in the middle of one, and the line can be edited", function()
    local _, status = stock.on_terminal("-i", {
      START,
      SOON,
      { "tick", SOON[2] .. "000 + 1" },
      { "tick", "\0017\n" }, -- Ctrl-A goes to the start of the line
      { "7001", "\16\0022\n" }, -- Ctrl-P brings it back, and Ctrl-B goes left
      { "7021", "" },
      { "> ", "\4" },
    })
    assert.equal(0, status)
  end)

  it("tasks of the script before it run", function()
    local source =
      'ev.event_loop_start(); ev.spawn(function() ev.await(ev.sleep(200)); print "tick" end)'
    local _, status = stock.script_on_terminal(source, { { "tick", "os.exit(3)\n" } }, "-i")
    assert.equal(3, status)
  end)

  it("Ctrl-C ends the interpreter, as it does without the thread", function()
    local _, status = stock.on_terminal("-i", { START, SOON, { "tick", "\3" }, { "^C", "" } })
    assert.equal(130, status)
  end)

  it("Ctrl-C ends it though the loop thread has taken the signal", function()
    local raise = 'ev.sleep(200):next(function() require("sys").raise "INT" end);\n'
    local _, status = stock.on_terminal("-i", { START, { "> ", raise }, { "^C", "" } })
    assert.equal(130, status)
  end)

  it("a task that exits leaves the terminal as it was", function()
    local source = "ev = require [[evloop]]; ev.event_loop_start(); ev.sleep(300):next(os.exit)"
    local command = "sleep 2 | SHELL=/bin/sh timeout -s KILL 30 "
      .. [[script -qec '%s -e "%s" -i; stty -a' /dev/null]]
    local screen <close> = assert(io.popen(command:format(os.getenv "EVLOOP_LUA", source)))
    assert.matches(" icanon .* echo ", screen:read "a")
  end)

  it("the thread can stop and start again", function()
    local _, status = stock.on_terminal("-i", {
      START,
      { "> ", 'ev.sleep(100):next(function() ev.event_loop_stop(); print("o" .. "ff") end);\n' },
      { "off", "ev.event_loop_start()\n" },
      SOON,
      { "tick", "\4" },
    })
    assert.equal(0, status)
  end)
end)
