-- Child programs for the specs of the stock functions that the loop thread replaces. Each starts
-- the thread itself, which makes it own code.
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

local stock = {}

-- `show` prints values with their types. `until_ticks()` is a shell command that ends only once a
-- task has run 20 times from now, so a call that waits for it proves that tasks ran meanwhile.
local PRELUDE = ([[
local function show(...)
  local values = table.pack(...)
  for i = 1, values.n do
    local value = values[i]
    local plain = type(value) == "string" or type(value) == "number"
    values[i] = plain and ("%q"):format(value) or io.type(value)
      or type(value) == "boolean" and tostring(value) or type(value)
  end
  print(table.concat(values, " "))
end
local function until_ticks(on_last)
  local path = os.tmpname()
  ev.spawn(function()
    for _ = 1, 20 do ev.await(ev.sleep(1)) end
    if on_last then on_last(path) end
    os.remove(path)
  end)
  return ("while [ -e %s ] && kill -0 $PPID; do sleep 0.01; done; "):format(path)
end
]]):gsub("\n", " ")

local function without_paths(text)
  return (text:gsub("/lua_%w%w%w%w%w%w%f[%W]", "/SCRIPT"))
end

--- Runs a program with the thread on, expects status 0, and returns its stdout.
function stock.output(source)
  return (programs.output(PRELUDE .. source, "background"))
end

--- The exit status, stdout and stderr of a program, in a list.
function stock.outcome(source, mode)
  local status, stdout, stderr = programs.run(PRELUDE .. source, mode)
  return { status, without_paths(stdout), without_paths(stderr) }
end

--- Runs `lua ARGUMENTS` on a terminal. Each step is `{ expected, typed }`: the keys are typed once
--- the screen shows that text. Returns the screen and the exit status.
function stock.on_terminal(arguments, steps)
  local screen_path = helpers.temporary_path()
  local function screen()
    local file <close> = assert(io.open(screen_path))
    return file:read "a"
  end
  local command = "SHELL=/bin/sh TERM=dumb INPUTRC=/dev/null exec timeout -s KILL 30 "
    .. "script -qec 'exec %s %s' /dev/null >%s 2>&1"
  local keys = assert(io.popen(command:format(os.getenv "EVLOOP_LUA", arguments, screen_path), "w"))
  local position, missing = 1, nil
  for _, step in ipairs(steps) do
    local give_up_at, last = os.time() + 20, nil
    while not last and os.time() < give_up_at do
      require("sys").sleep(10)
      last = select(2, screen():find(step[1], position, true))
    end
    if not last then
      missing = step[1]
      break
    end
    position = last + 1
    keys:write(step[2]):flush()
  end
  local _, _, status = keys:close()
  local text = screen()
  os.remove(screen_path)
  assert(not missing, ("the screen never showed %q:\n%s"):format(missing, text))
  return text, status
end

--- As `on_terminal`, for a script with this source. `options` go before its name.
function stock.script_on_terminal(source, steps, options)
  local path = helpers.temporary_path()
  local _ <close> = setmetatable({}, {
    __close = function()
      os.remove(path)
    end,
  })
  assert(io.open(path, "w")):write(programs.PRELUDE, PRELUDE, source):close()
  local text, status = stock.on_terminal((options or "") .. " " .. path, steps)
  return without_paths(text), status
end

return stock
