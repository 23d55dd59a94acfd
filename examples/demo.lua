-- Tasks that wait together, and tasks that go on while main code computes or waits for a child
-- process. Run with `make demo`.
local ev = require "evloop"
local async, await, sleep = ev.async, ev.await, ev.sleep

local started

local function section(title)
  print(title)
  started = ev.now()
end

local function log(format, ...)
  print(("  %6.1f ms  " .. format):format(ev.now() - started, ...))
end

local fetch = async(function(id)
  await(sleep(100))
  log("task %d is done", id)
  return id * 10
end)

section "Three tasks of 100 ms each, awaited together:"
local results = await(ev.await_all { fetch(1), fetch(2), fetch(3) })
log("main code has their results: %s", table.concat(results, ", "))

local function is_prime(n)
  for divisor = 2, math.floor(math.sqrt(n)) do
    if n % divisor == 0 then
      return false
    end
  end
  return true
end

local primes = 0

-- Never awaits or yields.
local function count_primes_for(ms)
  local deadline, n = ev.now() + ms, 2
  while ev.now() < deadline do
    if is_prime(n) then
      primes = primes + 1
    end
    n = n + 1
  end
end

local wake_four_times = async(function(on_waking)
  for _ = 1, 4 do
    await(sleep(60))
    on_waking()
  end
end)

local opening = ev.event_loop_start() and "With the loop thread, a task goes on"
  or "This build has no threads, so a task waits"

print()
section(opening .. " while main code computes for 300 ms:")
local watcher = wake_four_times(function()
  log("a task wakes, and sees %d primes so far", primes)
end)
count_primes_for(300)
log("main code ends with %d primes; the task is %s", primes, watcher:state())
await(watcher)

print()
section(opening .. " while main code waits for a child process:")
watcher = wake_four_times(function()
  log "a task wakes"
end)
assert(os.execute "sleep 0.5")
log "os.execute returns"
await(watcher)
ev.event_loop_stop()
