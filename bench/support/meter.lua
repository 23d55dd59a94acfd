-- Measurements for the workloads. `once.lua` sets `meter.now` to the contender's own clock.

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

local function resident_kilobytes()
  local status <close> = io.open "/proc/self/status"
  if status then
    return tonumber(status:read("a"):match "VmRSS:%s*(%d+)")
  end
  local ps <close> = assert(io.popen "ps -o rss= -p $PPID")
  return ps:read "n"
end

---Growth of resident memory for each of the `count` objects that `fn` leaves alive.
function meter.resident_bytes(count, fn)
  collectgarbage()
  local before = resident_kilobytes()
  fn()
  collectgarbage()
  return (resident_kilobytes() - before) * 1024 / count
end

---The median of a list, which it sorts.
function meter.median(samples)
  table.sort(samples)
  return (samples[(#samples + 1) // 2] + samples[#samples // 2 + 1]) / 2
end

return meter
