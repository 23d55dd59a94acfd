-- Main code that never awaits, and tasks to run against it. Child interpreters use this too.
-- Every spin reads the clock, which bounds it, and is where ThreadSanitizer delivers signals.
local ev = require "evloop"
local sys = require "sys"

local busy = {}

local TIMEOUT_MS = 10000
local main_thread = sys.thread_id()

--- As `ev.event_loop_start`, from a place that makes this file own code along with the caller's.
function busy.start(options)
  return (ev.event_loop_start(options))
end

--- The time, on the clock of `sys.now`, at which a spin should give up.
function busy.deadline()
  return sys.now() + TIMEOUT_MS
end

--- Spins for `ms`.
function busy.work(ms)
  local finish = sys.now() + ms
  repeat
  until sys.now() >= finish
end

--- Spins until `condition()` holds. Raises if it never does.
function busy.wait(condition)
  local deadline = busy.deadline()
  while not condition() do
    if sys.now() > deadline then
      error("the condition never came to hold", 2)
    end
  end
end

local Ticker = {}
Ticker.__index = Ticker

--- Spins until the ticker has run `count` more times (default 1).
function Ticker:spin(count)
  local target = self.count + (count or 1)
  busy.wait(function()
    return self.count >= target
  end)
end

--- How often the ticker ran during `fn(...)`.
function Ticker:during(fn, ...)
  local before = self.count
  fn(...)
  return self.count - before
end

function Ticker:__close()
  self.task:cancel()
  pcall(ev.await, self.task)
end

--- Starts a task that, until the ticker is closed, calls `on_tick` and adds to `.count`.
function busy.ticker(on_tick)
  local ticker = setmetatable({ count = 0 }, Ticker)
  ticker.task = ev.spawn(function()
    while true do
      ev.await(ev.sleep(0.2))
      if on_tick then
        on_tick()
      end
      ticker.count = ticker.count + 1
    end
  end)
  return ticker
end

--- In a task, waits until the loop thread is the one to resume it, and returns that thread's id.
function busy.reach_loop_thread()
  local deadline = busy.deadline()
  while sys.thread_id() == main_thread do
    assert(sys.now() < deadline, "the task never ran on the loop thread")
    ev.await(ev.sleep(1))
  end
  return sys.thread_id()
end

--- Spawns a task that calls `fn` on the loop thread.
function busy.on_loop_thread(fn)
  return ev.spawn(function()
    busy.reach_loop_thread()
    return fn()
  end)
end

return busy
