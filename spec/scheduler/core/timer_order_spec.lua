-- Enough timers that most wait in buckets, on the virtual clock, where times are exact.
local ev = require "evloop"
local generator = require "spec.support.generator"
local helpers = require "spec.support.helpers"
local virtual_time = require("evloop.debug").virtual_time

local TIMERS = 4000

-- Each gives a delay in whole milliseconds, so that many deadlines are equal.
local SPREADS = {
  ["close together"] = function(random)
    return random(60)
  end,
  ["from milliseconds to days"] = function(random)
    return random(1 << random(28))
  end,
  ["all alike"] = function()
    return 30000
  end,
}

-- Every timer that fires may start another and stop another. Returns how many there were.
local function run_timers(random, delay)
  local origin, started, ended = ev.now(), 0, 0
  local sleeps, last = {}, { deadline = 0, number = 0 }
  local function sleeper()
    started = started + 1
    local ms = delay(random)
    local own = { deadline = ev.now() - origin + ms, number = started }
    sleeps[started] = ev.sleep(ms)
    if not ev.await(sleeps[started]) then
      assert.equal(own.deadline, ev.now() - origin)
      assert.is_true(own.deadline > last.deadline or own.number > last.number)
      last = own
      sleeps[random(started)]:resolve "stopped"
      if started < 2 * TIMERS then
        ev.spawn(sleeper)
      end
    end
    ended = ended + 1
  end
  for _ = 1, TIMERS do
    ev.spawn(sleeper)
  end
  while ended < started do
    ev.await(ev.sleep(1 << 28))
  end
  return ended
end

helpers.each_mode(function()
  for name, delay in pairs(SPREADS) do
    it("thousands of timers, " .. name .. ", fire at their times and in order", function()
      local ended = virtual_time(run_timers, generator(1), delay)
      assert.is_true(ended > TIMERS)
    end)
  end
end)
