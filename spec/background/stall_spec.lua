-- The report of main code that keeps tasks out. Each program takes 5 s, so they all run at once.
local ev = require "evloop"
local process = require "evloop.process"
local helpers = require "spec.support.helpers"

local PRELUDE = [[local ev, sys = require "evloop", require "sys"; local stop = sys.now() + 6000
  local library = load("local stop, now = ...; repeat until now() > stop", "@library.lua")
]]
local TICKER = "ev.every(10, function() end):unref(); "
local HANDLES = '\nrequire("evloop.debug").print_handles(io.stdout)'

local PROGRAMS = {
  library = TICKER .. "ev.event_loop_start(); library(stop, sys.now)",
  sleep = TICKER .. "ev.event_loop_start(); sys.sleep(6000)",
  exclusive = TICKER .. "ev.event_loop_start(); ev.exclusive(sys.sleep, 6000)",
  child = TICKER
    .. "local execute = os.execute; ev.event_loop_start(); library(sys.now() + 20, sys.now); "
    .. "execute 'sleep 6'",
  nothing_due = "ev.event_loop_start(); ev.await(ev.timeout(ev.sleep(1), 100)); sys.sleep(6000)",
  busy_task = TICKER .. "ev.event_loop_start(); ev.spawn(library, stop, sys.now)",
  short_tasks = TICKER
    .. "ev.event_loop_start(); ev.exclusive(function() repeat "
    .. "ev.spawn(function() library(sys.now() + 1, sys.now) end); library(sys.now() + 1, sys.now) "
    .. "until sys.now() > stop end)",
  sleeping_task = TICKER .. "ev.event_loop_start(); ev.spawn(sys.sleep, 6000); sys.sleep(100)",
  no_interrupts = TICKER .. "ev.event_loop_start { interrupt = false }; sys.sleep(6000)",
}

describe("when due tasks have waited for 5 s, #loop_thread", function()
  local results
  setup(function()
    local children = {}
    for name, source in pairs(PROGRAMS) do
      children[name] = process.run { os.getenv "EVLOOP_LUA", "-e", PRELUDE .. source .. HANDLES }
    end
    results = ev.await(ev.await_all(children))
  end)

  local function report_of(name)
    local result = results[name]
    local report = result.stderr:match "^evloop: (tasks have waited 5 s [^\n]*)\n$"
    assert(report, "not one line: " .. result.stderr)
    assert.matches(report, result.stdout, 1, true)
    return report
  end

  it("one line, and print_handles, name the library and the option", function()
    assert.matches("at library.lua:1, in a library: .*'interrupt'", report_of "library")
  end)

  it("they name a C function, and the line that called it", function()
    local place = helpers.portable and "" or "at %(command line%):3"
    assert.matches(place .. ", in a C function: await", report_of "sleep")
  end)

  -- These two need a system that tells a signal's handler that its thread was asleep.
  it("they do not blame a library that has returned #linux #prompt_signals", function()
    assert.matches("in a C function: await", report_of "child")
  end)

  it("they name the line of exclusive #linux", function()
    assert.matches("at %(command line%):3", report_of "exclusive")
  end)

  it("they name a task that runs on main code's thread", function()
    assert.matches("running a task: await in that task", report_of "busy_task")
    assert.matches("running a task: await in that task", report_of "sleeping_task")
  end)

  it("short tasks that main code starts meanwhile do not put the report off", function()
    assert.matches("for main code", report_of "short_tasks")
  end)

  it("nothing is said if no task was due, or interrupts are off", function()
    assert.equal("", results.nothing_due.stderr)
    assert.equal("", results.no_interrupts.stderr)
  end)
end)
