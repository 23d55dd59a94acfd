local core = require "evloop.core"
local options = require "evloop.internal.options"

local check_type = options.check_type

core.internal_code()

---@alias evloop.State "pending"|"fulfilled"|"rejected"

---The outcome of a task or an operation: any number of values, or an error.
---@class evloop.Promise
---Same as `await(p)`.
---@field await fun(self: evloop.Promise): ...
---Same as `resolve(p, ...)`.
---@field resolve fun(self: evloop.Promise, ...: any): boolean
---Same as `reject(p, err)`.
---@field reject fun(self: evloop.Promise, err: any): boolean
---Cancels the task or operation, and returns whether it was pending.
---@field cancel fun(self: evloop.Promise): boolean
---Tells how far the promise has got, without waiting.
---@field state fun(self: evloop.Promise): evloop.State
---A promise of what `on_ok` makes of the values, or `on_error` of the error. Both may await.
---@field next fun(self: evloop.Promise, on_ok?: function, on_error?: function): evloop.Promise
---Same as `p:next(nil, fn)`.
---@field catch fun(self: evloop.Promise, fn?: fun(err: any): ...): evloop.Promise
---Calls `fn` exactly once, shielded from cancellation, and passes the outcome on.
---@field finally fun(self: evloop.Promise, fn?: fun()): evloop.Promise
---Stops cancellation from passing down to this promise, and returns it.
---@field shared fun(self: evloop.Promise): evloop.Promise
---Stops this promise from keeping the loop alive, and returns it.
---@field unref fun(self: evloop.Promise): evloop.Promise

---What a failed operation is rejected with. `tostring` and `..` give its message.
---@class evloop.Error
---@field code string `"timeout"`, `"cancelled"` and the like, or an errno name such as `"EBADF"`
---@field message string
---@field path? string of the file or directory that the failed operation was on
---@field stdout? string of a `process.run` that has timed out: its output so far
---@field stderr? string likewise
---@field errors? table with the code `"all_failed"`: each input's error, under the input's key
---@operator concat(any): string

---One entry in the result of `await_all_settled`.
---@class evloop.Outcome
---@field status "fulfilled"|"rejected"
---@field value any the first value, or the error
---@field values { n: integer, [integer]: any } every value

---@class evloop.StartOptions
---More modules, with their submodules, whose code may be interrupted. `false` uses no signal or
---hook: tasks run only while main code awaits.
---@field interrupt? string[]|boolean

---@class evloop.Build
---@field poller "epoll"|"poll"|"select"
---@field threads boolean whether there can be a loop thread

---Promises, tasks and timers. Times are in milliseconds, fractions allowed.
---@class evloop
local ev = {}

---The choices that the C module was built with.
---@type evloop.Build
ev.build = core.build

---A drop-in for the `coroutine` library that `await` passes through.
---@type evloop.coroutine
ev.coroutine = require "evloop.coroutine"

-- Tasks

---Runs `fn(...)` as a task, at once and up to its first wait, and returns its promise.
---@type fun(fn: function, ...: any): evloop.Promise
ev.spawn = core.spawn

---Returns a function that spawns `fn` with its arguments.
---@type fun(fn: function): fun(...: any): evloop.Promise
ev.async = core.async

---Waits for a promise, or an object with an `__await` metamethod, then returns its values or
---raises its error. Suspends a task; blocks main code. Any other value is returned as it is.
---@type fun(awaitable: any): ...
ev.await = core.await

---Calls `fn(...)` with the task's cancellation held back, so that clean-up can await.
---@type fun(fn: function, ...: any): ...
ev.shield = core.shield

---A variable that has a value for each task, and one for main code.
---@class evloop.Context
---The value for the running code.
---@field get fun(self: evloop.Context): any
---Sets it for the running code, and for the tasks and handlers that this makes from now on.
---@field set fun(self: evloop.Context, value: any)

---A new context variable, whose value is `default` until it is set.
---@type fun(default?: any): evloop.Context
ev.context = core.context

-- Time and descriptors

---A promise that is fulfilled `ms` after this call, never earlier. Zero waits for the next turn.
---@type fun(ms: number): evloop.Promise
ev.sleep = core.sleep

---Milliseconds on the loop's monotonic clock.
---@type fun(): number
ev.now = core.now

---Settles as `awaitable` does. If `ms` pass first, it rejects with the code `"timeout"` and passes
---cancellation down.
---@type fun(awaitable: any, ms: number): evloop.Promise
ev.timeout = core.timeout

---Calls `fn(...)` and returns its results. Past `ms` it cancels `fn`, waits for its clean-up, and
---raises an error with the code `"timeout"`. If the only result is a promise or a job, it awaits
---that within the same limit.
---@type fun(ms: number, fn: function, ...: any): ...
ev.with_timeout = core.with_timeout

---A promise that is fulfilled once `fd` can be read without blocking.
---@type fun(fd: integer|file*): evloop.Promise
ev.readable = core.readable

---A promise that is fulfilled once `fd` can be written without blocking.
---@type fun(fd: integer|file*): evloop.Promise
ev.writable = core.writable

-- Promises

---A pending promise, for `resolve` or `reject` to settle.
---@type fun(): evloop.Promise
ev.promise = core.promise

---Fulfils `p` with the values, or makes it adopt a promise. Returns `false` if it is too late.
---@type fun(p: evloop.Promise, ...: any): boolean
ev.resolve = core.resolve

---Rejects `p` with any value. Returns `false` if it is too late.
---@type fun(p: evloop.Promise, err: any): boolean
ev.reject = core.reject

---Whether `value` is a promise. An object with `__await` is not one.
---@type fun(value: any): boolean
ev.is_promise = core.is_promise

-- Combinators

---A promise of each input's first value, under the input's key. Rejects on the first failure.
---@type fun(inputs: table): evloop.Promise
ev.await_all = core.await_all

---A promise of an `evloop.Outcome` for each input, under the input's key.
---@type fun(inputs: table): evloop.Promise
ev.await_all_settled = core.await_all_settled

---A promise of the first input to be fulfilled. Rejects with the code `"all_failed"` if none is.
---@type fun(inputs: table): evloop.Promise
ev.await_any = core.await_any

---Settles as the first input to settle.
---@type fun(inputs: table): evloop.Promise
ev.race = core.race

---As `race`, with the winner's key before its values.
---@type fun(inputs: table): evloop.Promise
ev.first = core.first

-- Structure

---What the body of `group` gets.
---@class evloop.Group
---As `spawn`, but the group waits for the task, and fails if it does.
---@field spawn fun(self: evloop.Group, fn: function, ...: any): evloop.Promise
---Cancels the body and every child. That is no failure of the group.
---@field cancel fun(self: evloop.Group)

---Runs `body(g, ...)` as a task. The promise settles, with the body's results, once the body and
---every `g:spawn` have ended. The first failure cancels the rest and is the group's.
---@type fun(body: fun(g: evloop.Group, ...: any): (...), ...: any): evloop.Promise
ev.group = core.group

---@alias evloop.Mapper fun(value: any, key: any): ...
---@alias evloop.MapOptions { limit?: integer }

---A promise of `fn(value, key)` for each entry of `t`, under its key. Each call is a task, and at
---most `limit` exist at a time. The first failure cancels the rest.
---@type fun(t: table, fn: evloop.Mapper, options?: evloop.MapOptions): evloop.Promise
ev.map = core.map

---Beats that a slow call has overrun are skipped.
---@param ms number
---@param fn function
local function repeat_forever(ms, fn)
  local start, beat = core.now(), 0
  while true do
    beat = math.max(beat + 1, math.ceil((core.now() - start) / ms))
    core.await(core.sleep(start + beat * ms - core.now()))
    local result = fn()
    if core.is_promise(result) then
      core.await(result)
    end
  end
end

---Calls `fn` every `ms`, without drift or overlap, until it fails or the promise is cancelled.
---@param ms number
---@param fn function
---@return evloop.Promise
function ev.every(ms, fn)
  if math.type(ms) == nil or not (ms > 0) then -- luacheck: ignore 581 (NaN must fail too)
    error("bad argument #1 to 'every' (positive number of milliseconds expected)", 2)
  end
  check_type("every", 2, fn, "function")
  -- A tail call would hide the caller, whom tracebacks name as the spawner.
  local task = core.spawn_for_caller(repeat_forever, ms, fn)
  return task
end

---An iterator that awaits `source:method(...)` at each step, until that gives `nil`.
---@param source table|userdata such as a channel, a stream or a watcher
---@param method string such as `"receive"` or `"read"`
---@param ... any
---@return fun(): ...
function ev.each(source, method, ...)
  local kind = type(source)
  if core.is_promise(source) then
    error("bad argument #1 to 'each' (this is a promise, not its result: await it first)", 2)
  elseif kind ~= "table" and kind ~= "userdata" then
    error(("bad argument #1 to 'each' (object expected, got %s)"):format(kind), 2)
  end
  local take = type(method) == "string" and source[method]
  if type(take) ~= "function" then
    error("bad argument #2 to 'each' (name of one of the object's methods expected)", 2)
  end
  local await, count, arguments = core.await, select("#", ...), { ... }
  if count == 0 then
    return function()
      return await((take(source)))
    end
  end
  return function()
    return await((take(source, table.unpack(arguments, 1, count))))
  end
end

-- The loop

---Spawns `fn(...)` and runs until nothing keeps the loop alive. Returns the results of `fn`, or
---raises as soon as it fails.
---@type fun(fn?: function, ...: any): ...
ev.run = core.run

---Runs one turn without blocking. Returns whether the loop is alive, and whether more is ready.
---@type fun(budget_ms?: number): boolean, boolean
ev.step = core.step

---For another event loop to watch: a descriptor that is readable whenever `step` has work, timers
---included. It is `nil` in a `poll` or `select` build.
---@type fun(): integer?
ev.backend_fd = core.backend_fd

---Milliseconds until the next timer; 0 if `step` has work now, and `nil` if there is no timer.
---@type fun(): number?
ev.backend_timeout = core.backend_timeout

---@alias evloop.ErrorHandler fun(err: any, traceback: string)

---Sends unobserved failures to `handler`, or to stderr if it is `nil`. Returns the previous one.
---@type fun(handler?: evloop.ErrorHandler): evloop.ErrorHandler?
ev.on_error = core.on_error

-- The loop thread

---Starts the loop thread, so that tasks advance while the files on the call stack compute or wait.
---Returns `false` if it is running already, or if `ev.build.threads` is `false`.
---@type fun(options?: evloop.StartOptions): boolean
ev.event_loop_start = core.event_loop_start

---Stops the loop thread and returns `true`. Pending work goes on whenever main code waits.
---@type fun(): true
ev.event_loop_stop = core.event_loop_stop

---Whether the loop thread is running.
---@type fun(): boolean
ev.event_loop_running = core.event_loop_running

---Calls `fn(...)` with no task interrupting it. An `await` inside still lets tasks run.
---@type fun(fn: function, ...: any): ...
ev.exclusive = core.exclusive

-- Unlike `pcall`, a to-be-closed value leaves an error and its traceback as they are.
local stop_on_close = setmetatable({}, {
  __close = function()
    core.event_loop_stop()
  end,
})

---Calls `fn(...)` with the loop thread running, and returns its results. If this call started the
---thread, it stops it afterwards, on an error too. Options for the start may come first.
---@param fn function
---@param ... any
---@return any ...
---@overload fun(options: evloop.StartOptions, fn: function, ...: any): ...
function ev.with_event_loop(fn, ...)
  local given, position = nil, 1
  if type(fn) == "table" then
    given, fn, position = fn, ..., 2
  end
  check_type("with_event_loop", position, fn, "function")
  local started = options.pass_on("with_event_loop", core.event_loop_start_for, given, fn)
  local _ <close> = started and stop_on_close
  return fn(select(position, ...))
end

-- Globals

---Makes every function of this module a global, and `evloop.coroutine` the `coroutine` library.
---@return nil
function ev.install()
  for name, value in pairs(ev) do
    if type(value) == "function" then
      rawset(_G, name, value)
    end
  end
  rawset(_G, "coroutine", ev.coroutine)
  package.loaded.coroutine = ev.coroutine
end

-- `await` returns what is not a promise, so without this `ev:await(p)` would quietly not wait.
return setmetatable(ev, {
  __await = function()
    error("call evloop's functions with a dot, as in ev.await(p), and not with a colon", 3)
  end,
})
