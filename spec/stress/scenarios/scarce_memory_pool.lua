-- For the host failing_allocator: whatever a memory error cuts short, a pool can still be closed,
-- and every job that it was given has ended by then.
local ev = require "evloop"
local worker = require "evloop.worker"

local pool = worker.pool(1)
local jobs = { false, false, false, false } -- so that listing one takes no memory

local function echo(...)
  return ...
end

local ok, err = pcall(function()
  jobs[1] = pool:work(echo, 1, 2)
  jobs[2] = pool:work(echo, "text", { 1 })
  jobs[3] = pool:work(worker.job(echo), 1)
  jobs[4] = pool:work(worker.recurring(echo), worker.DONE, 1, 2)
  ev.await(jobs[4])
end)

ev.await(ev.timeout(pool:close(), 20000))
for _, job in ipairs(jobs) do
  assert(not job or job:state() == "performed", "a job has not ended")
end
assert(ok, err)
