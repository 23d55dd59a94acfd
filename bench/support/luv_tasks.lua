-- The least that gives luv tasks and promises: one value a promise, any number of waiters, and no
-- cancellation. A promise is a table, which lists its waiters until its `settled` field is set.

local uv = require "luv"

local create, resume = coroutine.create, coroutine.resume
local running, yield = coroutine.running, coroutine.yield

-- Tasks that keep each other ready must not starve timers and I/O.
local RESUMES_BETWEEN_POLLS = 1024

local tasks = {}

local ready, head, tail = {}, 1, 0
local idle, draining = uv.new_idle(), false

local function drain()
  for _ = 1, RESUMES_BETWEEN_POLLS do
    local co = ready[head]
    ready[head] = nil
    if head == tail then
      head, tail = 1, 0
    else
      head = head + 1
    end
    resume(co)
    if tail == 0 then
      draining = false
      idle:stop()
      return
    end
  end
end

local function make_ready(co)
  tail = tail + 1
  ready[tail] = co
  if not draining then
    draining = true
    idle:start(drain)
  end
end

local function settle(promise, ok, value)
  if promise.settled then
    return
  end
  promise.settled, promise.value = ok and "fulfilled" or "rejected", value
  for index = 1, #promise do
    make_ready(promise[index])
  end
end

local function await(promise)
  if not promise.settled then
    promise[#promise + 1] = running()
    yield()
  end
  if promise.settled == "rejected" then
    error(promise.value, 0)
  end
  return promise.value
end

tasks.settle, tasks.await = settle, await

-- Sized for one waiter and the outcome, so that the table never has to grow.
local function new_promise()
  return { nil, settled = false, value = false }
end

tasks.promise = new_promise

local function task_body(promise, fn, ...)
  settle(promise, pcall(fn, ...))
end

function tasks.spawn(fn, ...)
  local promise = new_promise()
  resume(create(task_body), promise, fn, ...)
  return promise
end

---Starts a task that nobody will await, and so has no promise.
function tasks.detach(fn, ...)
  assert(resume(create(fn), ...))
end

function tasks.yield()
  make_ready(running())
  yield()
end

-- Making and closing a handle costs more than the wait, so timers are reused.
local spare_timers = {}

local function take_timer()
  local count = #spare_timers
  if count == 0 then
    return uv.new_timer()
  end
  local timer = spare_timers[count]
  spare_timers[count] = nil
  return timer
end

function tasks.sleep(ms)
  local timer, co = take_timer(), running()
  timer:start(ms, 0, function()
    resume(co)
  end)
  yield()
  spare_timers[#spare_timers + 1] = timer
end

---Awaits `promise`, and rejects it if that takes more than `ms`.
function tasks.await_within(promise, ms)
  if not promise.settled then
    local timer = take_timer()
    timer:start(ms, 0, function()
      settle(promise, false, "timeout")
    end)
    promise[#promise + 1] = running()
    yield()
    timer:stop()
    spare_timers[#spare_timers + 1] = timer
  end
  return await(promise)
end

---Runs `fn` as a task until the loop is empty, and returns its result.
function tasks.run(fn, ...)
  local promise = tasks.spawn(fn, ...)
  uv.run()
  assert(promise.settled, "the main task never ended")
  return await(promise)
end

return tasks
