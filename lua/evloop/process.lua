local core = require "evloop.core"
local options = require "evloop.internal.options"

core.internal_code()

local await = core.await

---A pipe, socket or terminal that is given to the child is closed here. A file, a Lua file and a
---standard stream stay open.
---@alias evloop.Wiring "pipe"|"inherit"|"null"|evloop.Stream|file*

---The program and its arguments, which no shell sees, and the options.
---@class evloop.Command
---@field [integer] string|number
---@field cwd? string
---@field env? table<string, string|number|false> variables to set, or with `false` to remove
---@field clear_env? boolean inherit no variable
---@field stdin? evloop.Wiring
---@field stdout? evloop.Wiring
---@field stderr? evloop.Wiring|"stdout"
---@field group? boolean start a process group, so that signals reach the child's children too
---@field detach? boolean start a session, and let the child outlive the script
---@field input? string for `run`: what the child reads

---@class evloop.Exit
---@field code? integer if it exited
---@field signal? string the name of the signal, if one ended it
---@field stdout? string from `run`
---@field stderr? string from `run`

---A child process. It can be closed with `<close>`.
---@class evloop.Process
---@field pid integer
---@field stdin? evloop.Stream
---@field stdout? evloop.Stream
---@field stderr? evloop.Stream
---@field package handle any
local Process = { __name = "process" }
Process.__index = Process

---A promise of the `evloop.Exit`. Cancelling it, as a time-out does, ends the child, unless
---that is detached.
---@return evloop.Promise
function Process:wait()
  options.check_self("wait", self, Process)
  return self.handle:wait()
end

---Sends a signal, `"TERM"` by default. Returns `false` if the child has been reaped.
---@param signal? string|integer
---@return boolean
function Process:kill(signal)
  options.check_self("kill", self, Process)
  return self.handle:kill(signal)
end

---Closes the pipes, and ends the child with TERM, and with KILL after 2 s. Returns `wait()`.
---@return evloop.Promise
function Process:close()
  options.check_self("close", self, Process)
  self.handle:terminate()
  if self.stdin then
    self.stdin:close(0)
  end
  for _, stream in pairs { self.stdout, self.stderr } do
    stream:abort()
  end
  return self:wait()
end

---Stops the child and its pipes from keeping the loop alive, and returns it.
---@return evloop.Process
function Process:unref()
  options.check_self("unref", self, Process)
  self.handle:unref()
  for _, stream in pairs { self.stdin, self.stdout, self.stderr } do
    stream:unref()
  end
  return self
end

---@param err any
function Process:__close(err)
  options.check_self("__close", self, Process)
  core.await_closing(self:close(), err)
end

local TYPES = {
  [1] = "any",
  cwd = "string",
  env = "table",
  clear_env = "boolean",
  stdin = "string|userdata",
  stdout = "string|userdata",
  stderr = "string|userdata",
  group = "boolean",
  detach = "boolean",
}
local RUN_TYPES = options.copy(TYPES, { input = "string" })
local WIRINGS = { pipe = true, inherit = true, null = true }

---@param value any
---@param what string
---@return string? problem
local function problem_with_word(value, what)
  if type(value) ~= "string" and type(value) ~= "number" then
    return ("%s must be a string, not a %s"):format(what, type(value))
  end
  return string.find(value, "\0", 1, true) and what .. " holds a zero byte"
end

---@param command evloop.Command whose options have the right types
---@return string? problem
local function problem_with(command)
  for index, name in ipairs { "stdin", "stdout", "stderr" } do
    local wiring = command[name]
    if type(wiring) == "userdata" then
      local problem = core.problem_with_given(wiring, index - 1)
      if problem then
        return problem
      end
    elseif wiring and not WIRINGS[wiring] and not (name == "stderr" and wiring == "stdout") then
      local text = [[option '%s' must be "pipe", "inherit"%s or "null", not %q]]
      return text:format(name, name == "stderr" and ', "stdout"' or "", wiring)
    end
  end
  -- A nil among the words would otherwise cut the command short unnoticed.
  local count = 0
  for key in pairs(command) do
    count = math.type(key) and math.max(count, key) or count
  end
  local problem = count == 0 and "the command is empty"
    or command.cwd and problem_with_word(command.cwd, "option 'cwd'")
  for index = 1, count do
    if problem then
      break
    end
    problem = problem_with_word(command[index], ("word %d of the command"):format(index))
  end
  for name, value in pairs(command.env or {}) do
    if type(name) ~= "string" or not name:find "^[^=\0]+$" then
      return "the keys of 'env' must be names of variables, without '='"
    end
    problem = problem or value and problem_with_word(value, "the variable " .. name) or nil
  end
  return problem
end

---@param command evloop.Command
---@return string[]? entries `nil` if the child inherits the environment as it is
local function environment_for(command)
  if not (command.env or command.clear_env) then
    return nil
  end
  local changes, entries = command.env or {}, {}
  for _, entry in ipairs(command.clear_env and {} or core.environment()) do
    if changes[entry:match "^[^=]*"] == nil then
      entries[#entries + 1] = entry
    end
  end
  for name, value in pairs(changes) do
    entries[#entries + 1] = value and name .. "=" .. value or nil
  end
  return entries
end

---Child processes.
---@class evloop.process
local process = {}

---Starts a child, which inherits the standard streams unless told otherwise. Raises an error object
---if it cannot.
---@param command evloop.Command
---@return evloop.Process
function process.spawn(command)
  options.check("spawn", command, TYPES)
  local problem = problem_with(command)
  options.refuse("spawn", problem, problem or "")
  local words = {}
  for index, word in ipairs(command) do
    words[index] = tostring(word)
  end
  local handle, pid, stdin, stdout, stderr = options.pass_on(
    "spawn",
    core.spawn_process,
    words,
    environment_for(command),
    command.cwd,
    command.stdin,
    command.stdout,
    command.stderr,
    command.group,
    command.detach
  )
  return setmetatable(
    { handle = handle, pid = pid, stdin = stdin, stdout = stdout, stderr = stderr },
    Process
  )
end

---A child may end without reading its input. That is no failure.
---@param stdin evloop.Stream
---@param input string
local function feed(stdin, input)
  stdin:write(input)
  pcall(await, stdin:shutdown())
  stdin:abort()
end

---@param command evloop.Command
---@param input? string
---@return evloop.Exit
local function run(command, input)
  local child <close> = process.spawn(command)
  local stdin = child.stdin
  child.stdin = nil
  local _ <close> = stdin
    and setmetatable({}, {
      __close = function()
        stdin:abort()
      end,
    })
  if stdin then
    core.spawn(feed, stdin, input or "")
  end
  local stdout, stderr = core.read_output(child.stdout, child.stderr)
  local results = await(core.await_all { exit = child:wait(), stdout = stdout, stderr = stderr })
  results.exit.stdout, results.exit.stderr = results.stdout, results.stderr
  return results.exit
end

---Runs a child to its end, and gives a promise of the `evloop.Exit` with its output. Its input is
---`input`, or empty. Cancelling the promise ends the child. The error of a time-out has the output
---so far, as `stdout` and `stderr`.
---@param command evloop.Command
---@return evloop.Promise
function process.run(command)
  options.check("run", command, RUN_TYPES)
  local input, problem = command.input, problem_with(command)
  options.refuse("run", problem, problem or "")
  options.refuse("run", input and command.stdin, "give 'input' or 'stdin', not both")
  local full = { stdin = input and "pipe" or "null", stdout = "pipe", stderr = "pipe" }
  options.copy(command, full).input = nil
  local task = core.spawn_for_caller(run, full, input)
  return task
end

return process
