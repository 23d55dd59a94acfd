-- Measurements for the workloads. `once.lua` sets `meter.now` to the contender's own clock.

local shell = require "support.shell"

local meter = {}

---Elapsed nanoseconds for each of the `count` operations that `fn` performs.
function meter.elapsed_ns(count, fn)
  local started = meter.now()
  fn()
  return (meter.now() - started) * 1e6 / count
end

---CPU nanoseconds, of all threads and the kernel, for each of the `count` operations of `fn`.
function meter.cpu_ns(count, fn)
  local started = os.clock()
  fn()
  return (os.clock() - started) * 1e9 / count
end

local function cpu_time_of(pid)
  local program = assert(shell.program "cpu_time", "bench/cpu_time.c has not been built")
  local output <close> = assert(io.popen(("%s %d"):format(shell.quote(program), pid)))
  return assert(output:read "n", "the process has ended")
end

---As `cpu_ns`, of another process. `fn` returns the count.
function meter.child_cpu_ns(pid, fn)
  local started = cpu_time_of(pid)
  local count = fn()
  return (cpu_time_of(pid) - started) / count
end

local function resident_kilobytes(pid)
  local status <close> = io.open(("/proc/%s/status"):format(pid or "self"))
  if status then
    return tonumber(status:read("a"):match "VmRSS:%s*(%d+)")
  end
  local ps <close> = assert(io.popen("ps -o rss= -p " .. (pid or "$PPID")))
  return ps:read "n"
end

---Growth of resident memory for each of the `count` objects that `fn` leaves alive, in this
---process or in that of `pid`.
function meter.resident_bytes(count, fn, pid)
  collectgarbage()
  local before = resident_kilobytes(pid)
  fn()
  collectgarbage()
  return (resident_kilobytes(pid) - before) * 1024 / count
end

---The median of a list, which it sorts.
function meter.median(samples)
  table.sort(samples)
  return (samples[(#samples + 1) // 2] + samples[#samples // 2 + 1]) / 2
end

return meter
