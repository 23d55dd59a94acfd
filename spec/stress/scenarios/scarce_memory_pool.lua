-- For the host failing_allocator: whatever a memory error cuts short, workers can still be closed,
-- and every job that they were given has ended by then.
local ev = require "evloop"
local worker = require "evloop.worker"

local pool = worker.pool(1)
local loop = worker.current()
local idler = loop:create_worker { thread = false }
local jobs = {}
for i = 1, 10 do
  jobs[i] = false -- so that listing one takes no memory
end

local function echo(...)
  return ...
end

local function pause()
  ev.await(ev.sleep(0))
  return {}
end

local runs = 0
local function twice()
  runs = runs + 1
  return runs < 2 and worker.CONTINUE or worker.DONE, 1, 2
end

local ok, err = pcall(function()
  jobs[1] = pool:work(echo, 1, 2)
  jobs[2] = pool:work(echo, "text", { 1 })
  jobs[3] = pool:work(worker.job(echo), 1)
  jobs[4] = pool:work(worker.recurring(echo), worker.DONE, 1, 2)
  jobs[5] = idler:work(pause)
  jobs[6] = idler:work(worker.recurring(twice))
  jobs[7] = idler:at_next_step(echo, 1, 2)
  jobs[8] = idler:asap(pause)
  jobs[9] = loop:work(pause)
  jobs[10] = loop:work(echo, 1, 2)
  ev.await(loop:delegate(true, idler))
  ev.await(jobs[4])
end)

for _, w in ipairs { pool, idler, loop } do
  ev.await(ev.timeout(w:close(), 20000))
end
for _, job in ipairs(jobs) do
  assert(not job or job:state() == "performed", "a job has not ended")
end
assert(ok, err)
