-- A shell script that runs on a pseudo-terminal or on pipes, and a user who types and reads.
local ev = require "evloop"
local process = require "evloop.process"
local sys = require "sys"

local TIMEOUT_MS = 20000

-- `lua` runs the interpreter as a job. `mode` says whether the terminal is as it was at the start:
-- bash would bring that back itself, but dash does not. Only Lua is built for a sanitizer.
local PRELUDE = [[
ulimit -c 0; trap : INT QUIT
lua() { LD_PRELOAD=$PRELOAD "${EVLOOP_LUA:-lua5.4}" -e "$START" "$@"; echo "status $?."; }
mode() { [ "$(stty -g)" = "$first" ] && echo "mode restored" || echo "mode changed"; }
if [ -t 0 ]; then stty cols 40 rows 12 erase ^H; first=$(stty -g); set -m; fi
]]

local Session = {}
Session.__index = Session

--- Reads up to the end of the next match of `pattern`, and returns its captures.
function Session:expect(pattern)
  while true do
    local found = { self.output:find(pattern, self.position) }
    if found[1] then
      self.position = found[2] + 1
      return table.unpack(found, 3)
    end
    local ok, bytes = pcall(ev.await, ev.timeout(ev.spawn(self.read), TIMEOUT_MS))
    if not (ok and bytes) then
      error(("no %q after byte %d of %q"):format(pattern, self.position, self.output), 2)
    end
    self.output = self.output .. bytes
  end
end

--- Expects a job to end or stop with this status, and the `mode` after it to find no change.
function Session:expect_restored(status)
  local actual = self:expect "status (%d+)%." .. " " .. self:expect "mode (%a+)\r\n"
  if actual ~= status .. " restored" then
    error(("expected %d restored, but got %s in %q"):format(status, actual, self.output), 2)
  end
end

function Session:__close()
  self.hang_up()
  ev.await(self.child:close())
end

local function start(mode, script, command)
  command.env = {
    SCRIPT = PRELUDE .. script,
    LD_PRELOAD = false,
    PRELOAD = os.getenv "LD_PRELOAD",
    START = mode == "background" and 'require("evloop").event_loop_start()' or ";",
  }
  return setmetatable({ child = process.spawn(command), output = "", position = 1 }, Session)
end

local session = {}

function session.on_terminal(mode, script)
  local master, slave = sys.terminal()
  -- A suite that runs as a background job, or under nohup, inherits signals as ignored.
  local shell = 'env --default-signal setsid -c dash -c "$SCRIPT"'
  local run = ("exec %s <>/proc/$PPID/fd/%d >&0 2>&0"):format(shell, slave)
  local self = start(mode, script, { "sh", "-c", run })
  function self.read()
    ev.await(ev.readable(master))
    return sys.read(master)
  end
  function self.type(_, keys)
    sys.write(master, keys)
  end
  function self.hang_up()
    sys.close(master)
    sys.close(slave)
  end
  return self
end

function session.on_pipes(mode, script)
  local command =
    { "sh", "-c", 'eval "$SCRIPT"', stdin = "null", stdout = "pipe", stderr = "stdout" }
  command.group = true
  local self = start(mode, script, command)
  function self.read()
    return ev.await(self.child.stdout:read())
  end
  function self.hang_up() end
  return self
end

return session
