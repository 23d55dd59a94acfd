-- Whole programs that must end well: child interpreters, and the C hosts of spec/hosts.
local helpers = require "spec.support.helpers"

local programs = {}

--- Opens a program with the locals `ev`, `sys` and `busy`, and keeps its line numbers.
programs.PRELUDE = 'local ev, sys = require "evloop", require "sys"; '
  .. 'local busy = require "spec.support.busy"; '

--- Runs `source` after the prelude, and returns what `helpers.run_lua` does.
function programs.run(source, mode)
  local start = mode == "background" and "busy.start(); " or ""
  return helpers.run_lua(programs.PRELUDE .. start .. source, { timeout = 30 })
end

--- The stdout and stderr of a program that must exit with `expected`.
function programs.expect_status(expected, status, stdout, stderr)
  if status ~= expected then
    error(("exit status %d, not %d\n%s%s"):format(status, expected, stdout, stderr), 2)
  end
  return stdout, stderr
end

--- Runs `source` after the prelude, expects status 0, and returns stdout and stderr.
function programs.output(source, mode)
  return programs.expect_status(0, programs.run(source, mode))
end

--- Makes a command for evloop.process, which lists only arguments, run examples/`name`.lua.
function programs.example(mode, name, command)
  local start = mode == "background" and 'require("evloop").event_loop_start()' or ";"
  local lua = os.getenv "EVLOOP_LUA" or "lua5.4"
  for index, word in ipairs { lua, "-e", start, "examples/" .. name .. ".lua" } do
    table.insert(command, index, word)
  end
  return command
end

--- Runs a host with `arguments` (shell words), expects status 0, and returns stdout and stderr
--- together.
function programs.host_output(name, arguments)
  local build = assert(os.getenv "EVLOOP_BUILD", "EVLOOP_BUILD is not set: use make test")
  -- Blocks in glibc's per-thread cache would count as in use.
  local command = "GLIBC_TUNABLES=glibc.malloc.tcache_count=0 "
    .. "exec timeout -s KILL 400 '%s/hosts/%s' %s </dev/null 2>&1"
  local pipe = assert(io.popen(command:format(build, name, arguments)))
  local output = pipe:read "a"
  local ok, how, status = pipe:close()
  if not ok then
    error(("%s ended with %s %d\n%s"):format(name, how, status, output), 2)
  end
  return output
end

--- As `host_output`, for a host whose one argument is a script with this source.
function programs.host_script_output(name, source)
  local path = os.tmpname()
  local _ <close> = setmetatable({}, {
    __close = function()
      os.remove(path)
    end,
  })
  assert(assert(io.open(path, "wb")):write(source)):close()
  return programs.host_output(name, ("'%s'"):format(path))
end

return programs
