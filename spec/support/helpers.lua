-- What the specs share: both modes, failures, reports and child interpreters.
local busted = require "busted"
local ev = require "evloop"

local helpers = {}

local MODE_TITLES = { cooperative = "(cooperative)", background = "(background #loop_thread)" }

--- Whether the module under test was built with a sanitizer, and so is slow and large.
helpers.sanitized = (os.getenv "EVLOOP_SANITIZE" or "") ~= ""

--- Whether it was built without what only Linux has.
helpers.portable = (os.getenv "EVLOOP_BUILD" or ""):find "%-portable$" ~= nil

helpers.windows = package.config:sub(1, 1) == "\\"

--- A path for a temporary file. On Windows, `os.tmpname` may give one in the drive's root.
function helpers.temporary_path()
  return helpers.windows and os.getenv "TEMP" .. "\\" .. os.tmpname():match "[^\\]*$"
    or os.tmpname()
end

--- Sends unobserved failures to a list of `{ err =, traceback = }`. `ev.run()` flushes those that
--- are not due yet. Closing the list (`<close>`) brings the earlier handler back.
function helpers.collect_reports()
  local reports = {}
  local previous = ev.on_error(function(err, traceback)
    reports[#reports + 1] = { err = err, traceback = traceback }
  end)
  return setmetatable(reports, {
    __close = function()
      ev.on_error(previous)
    end,
  })
end

--- The error that a function raises or a promise is rejected with. Raises if there is none.
function helpers.failure_of(subject, ...)
  local ok, err
  if ev.is_promise(subject) then
    ok, err = pcall(ev.await, subject)
  else
    ok, err = pcall(subject, ...)
  end
  if ok then
    error("expected a failure, but got " .. tostring(err), 2)
  end
  return err
end

--- Awaits a promise, but fails instead of hanging if it never settles.
function helpers.soon(promise)
  return ev.await(ev.timeout(promise, 60000))
end

--- Makes a spec's body run as a task, where nothing interrupts it in either mode.
function helpers.in_task(body)
  return function()
    ev.await(ev.spawn(body))
  end
end

--- Calls `declare(it)` twice. That `it` runs a spec's body from main code, and then in a task.
function helpers.each_caller(declare)
  busted.describe("from main code", function()
    declare(busted.it)
  end)
  busted.describe("in a task", function()
    declare(function(name, body)
      busted.it(name, helpers.in_task(body))
    end)
  end)
end

--- A value for a `<close>` variable that calls `fn`.
function helpers.on_close(fn)
  return setmetatable({}, { __close = fn })
end

local function becomes_idle()
  for _ = 1, 1000 do
    if not ev.step() then
      return true
    end
  end
  return false
end

local function expect_nothing_left()
  ev.event_loop_stop()
  ev.on_error(nil)
  local reports <close> = helpers.collect_reports()
  assert(becomes_idle(), "the spec left the loop alive")
  ev.run()
  if reports[1] then
    error(
      ("the spec left an unobserved failure: %s\n%s"):format(reports[1].err, reports[1].traceback)
    )
  end
end

local function spec_file_on_stack()
  for level = 1, math.huge do
    local source = debug.getinfo(level, "S").source
    if source:find "_spec%.lua$" then
      return source
    end
  end
end

--- Runs the specs that `declare(mode)` declares in one mode, "cooperative" or "background". Each
--- fails if it leaves a live loop or an unobserved failure.
function helpers.in_mode(mode, declare)
  local spec_file = spec_file_on_stack()
  busted.describe(assert(MODE_TITLES[mode], "no such mode"), function()
    if mode == "background" then
      busted.before_each(function()
        assert(require("spec.support.busy").start(), "the loop thread did not start")
        -- A function from the spec's file makes that own code too.
        ev.with_event_loop(load("", spec_file))
      end)
    end
    busted.after_each(expect_nothing_left)
    declare(mode)
  end)
end

--- As `in_mode`, once for each mode.
function helpers.each_mode(declare)
  helpers.in_mode("cooperative", declare)
  helpers.in_mode("background", declare)
end

local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

local function take_file(path)
  local file = assert(io.open(path))
  local content = file:read "a"
  file:close()
  os.remove(path)
  return content
end

local function through_pipe(command)
  return assert(io.popen(command)):close()
end

--- Runs `source` in a child interpreter, and returns its exit status (128 + n after signal n), its
--- stdout and its stderr. The child is killed after `options.timeout` seconds (default 60). With
--- `options.mode == "background"`, the loop thread is started first.
function helpers.run_lua(source, options)
  options = options or {}
  local script = helpers.temporary_path()
  local stdout, stderr = helpers.temporary_path(), helpers.temporary_path()
  local file = assert(io.open(script, "wb"))
  file:write(
    options.mode == "background" and 'require("evloop").event_loop_start(); ' or "",
    source
  )
  file:close()
  local command = ("exec timeout -s KILL %s %s %s </dev/null >%s 2>%s"):format(
    options.timeout or 60,
    quote(os.getenv "EVLOOP_LUA" or "lua5.4"),
    quote(script),
    quote(stdout),
    quote(stderr)
  )
  if helpers.windows then -- no time limit there
    command = ('""%s" "%s" <NUL >"%s" 2>"%s""'):format(
      os.getenv "EVLOOP_LUA",
      script,
      stdout,
      stderr
    )
  end
  -- On Windows, os.execute may give errno in place of the status.
  local _, how, status = (helpers.windows and through_pipe or os.execute)(command)
  os.remove(script)
  return how == "signal" and 128 + status or status, take_file(stdout), take_file(stderr)
end

return helpers
