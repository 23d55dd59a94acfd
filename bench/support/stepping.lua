-- Measures a turn that finds nothing to do.

local meter = require "support.meter"

local stepping = {}

local STEPS = 500000

---Further in the future than the measurement lasts.
stepping.TIMER_MS = 3600000

---Elapsed nanoseconds for each call of `step(argument)`, which must find its loop alive.
function stepping.measure(step, argument)
  return meter.elapsed_ns(STEPS, function()
    for _ = 1, STEPS do
      if not step(argument) then
        error "the loop has ended"
      end
    end
  end)
end

---The figure for evloop, with one task asleep and one waiting on a socket.
function stepping.evloop()
  local ev = require "evloop"
  ev.spawn(ev.await, ev.sleep(stepping.TIMER_MS))
  ev.spawn(ev.await, require("evloop.net").listen():accept())
  return stepping.measure(ev.step)
end

return stepping
