local core = require "evloop.core"
local options = require "evloop.internal.options"

core.internal_code()

-- How long `reset` lets cancelled tasks clean up.
local CLEAN_UP_MS = 1000

---A live handle, task or operation.
---@class evloop.HandleInfo
---@field type string such as `"task"`, `"timer"` or `"tcp"`
---@field text string its line in `print_handles`
---@field promise? evloop.Promise for a task or an operation

---An unobserved failure.
---@class evloop.Failure
---@field error any
---@field traceback string

---Looking into the loop, and testing with it.
---@class evloop.debug
local debug = {}

---Every live handle, and then every pending task and operation, oldest first.
---@type fun(): evloop.HandleInfo[]
debug.handles = core.handles

---The chain of awaits behind a rejected promise, or ahead of a pending one.
---@type fun(p: evloop.Promise): string
debug.traceback = core.traceback

---Writes a line for each of `debug.handles()`.
---@param file? file* the default is `io.stderr`
---@return nil
function debug.print_handles(file)
  file = file or io.stderr
  if io.type(file) ~= "file" and not (type(file) == "table" and file.write) then
    error("bad argument #1 to 'print_handles' (open file expected)", 2)
  end
  for _, handle in ipairs(core.handles()) do
    file:write(handle.text, "\n")
  end
end

local thaw_on_close = setmetatable({}, { __close = core.thaw_clock })

---Calls `fn(...)` on a clock that stands still while code runs, and jumps to the next timer
---whenever nothing else is outstanding. Returns the results of `fn`.
---@param fn function
---@param ... any
---@return any ...
function debug.virtual_time(fn, ...)
  options.check_type("virtual_time", 1, fn, "function")
  core.freeze_clock()
  local _ <close> = thaw_on_close
  return fn(...)
end

---@type fun(): evloop.HandleInfo[]
local leftovers = core.leftovers

---Returns whether there was anything to cancel. A plain promise only loses its waiters.
---@return boolean
local function cancel_all()
  local any = false
  for _, handle in ipairs(leftovers()) do
    local promise, is_plain = handle.promise, handle.type == "promise" or handle.type == "timer"
    if promise and (not is_plain or core.is_adopting(promise)) then
      any = promise:cancel() or any
    end
  end
  return any
end

local function end_leftovers()
  local deadline = core.now() + CLEAN_UP_MS
  cancel_all()
  core.step()
  -- Once the loop is not alive, no clean-up can get any further.
  while cancel_all() and core.now() < deadline and core.step() do
    core.await(core.sleep(1))
  end
  for _, handle in ipairs(leftovers()) do
    if handle.promise then
      core.close_task(handle.promise)
    end
  end
  core.abort_handles()
end

---For a suite's shared fixtures: `reset` leaves alone all that is live now, and whatever those
---tasks go on to start or open. Call it outside any task.
---@return nil
function debug.keep()
  if core.in_task() then
    error("cannot keep inside a task: call it from main code", 2)
  end
  core.set_kept(true)
end

---@class evloop.ResetOptions
---@field all? boolean also ends what `keep` has kept

---For test suites: cancels every task and operation, closes every handle, and takes the unobserved
---failures. The standard streams stay, as does what `keep` has kept. Call it outside any task.
---@param how? evloop.ResetOptions
---@return evloop.HandleInfo[] leftovers what was still live
---@return evloop.Failure[] failures
function debug.reset(how)
  options.check("reset", how or {}, { all = "boolean" })
  if core.in_task() then
    error("cannot reset inside a task: call it from main code", 2)
  end
  if how and how.all then
    core.set_kept(false)
  end
  local failures = {}
  local previous = core.on_error(function(err, traceback)
    failures[#failures + 1] = { error = err, traceback = traceback }
  end)
  local _ <close> = setmetatable({}, {
    __close = function()
      core.on_error(previous)
    end,
  })
  local found = leftovers()
  end_leftovers()
  core.report_unobserved()
  return found, failures
end

return debug
