-- Reruns a pipeline whenever files change: lua watch.lua [-i PATTERN] DIRECTORY COMMAND...
-- Each shell command reads the output of the one before it: watch.lua src "make 2>&1" "tail -20".
-- Hidden files, editors' backups and paths that match the Lua pattern are ignored.
local ev = require "evloop"
local fs = require "evloop.fs"
local process = require "evloop.process"
local signal = require "evloop.signal"
local stdio = require "evloop.stdio"
local terminal = require "evloop.terminal"
local await, stdout = ev.await, stdio.stdout

local ignored = arg[1] == "-i" and arg[2]
local directory, commands = arg[ignored and 3 or 1], { table.unpack(arg, ignored and 4 or 2) }
if not commands[1] then
  io.stderr:write("usage: watch.lua [-i PATTERN] DIRECTORY COMMAND...\n")
  os.exit(2)
end

-- On a terminal the last line shows progress, and whatever is written next replaces it.
local erase = terminal.is_terminal(stdout) and "\r\27[K" or ""
local function show_progress(start)
  while erase ~= "" do
    local text = ("running %.1f s   r: rerun, q: quit"):format((ev.now() - start) / 1000)
    await(stdout:write(erase, text:sub(1, (terminal.size() or 80) - 1)))
    await(ev.sleep(100))
  end
end

local function relay(stream, command)
  for line in stream:lines() do
    await(stdout:write(erase, "[", command:match "^%s*(%S*)", "] ", line, "\n"))
  end
end

-- Runs the commands from `index` on, and describes the last one that fails.
local function run_pipeline(group, index, input)
  local text, is_last = commands[index], index == #commands
  local command =
    { "sh", "-c", text, stdin = input, stdout = "pipe", stderr = "pipe", group = true }
  local child <close> = process.spawn(command)
  local errors = group:spawn(relay, child.stderr, text)
  local output = is_last and group:spawn(relay, child.stdout, text)
  local failure = not is_last and run_pipeline(group, index + 1, child.stdout)
  local exit = await(ev.await_all { child:wait(), errors, output })[1]
  -- SIGPIPE only says that the next command, such as `head`, has read enough.
  local passed = exit.code == 0 or exit.signal == "PIPE" or exit.code == 128 + 13
  return failure or not passed and ("failed (%s): %s"):format(exit.signal or exit.code, text)
end

local one_at_a_time, current, broken = require("evloop.sync").mutex(), ev.sleep(0), ev.promise()
local function restart(reason)
  current:cancel()
  current = ev.group(function(group)
    await(ev.sleep(20)) -- Changes that settle together give one run.
    local _ <close> = await(one_at_a_time:acquire())
    await(stdout:write(erase, "-- ", reason, "\n"))
    local start = ev.now()
    group:spawn(show_progress, start)
    local outcome = run_pipeline(group, 1, "null") or "passed"
    stdout:write(erase, ("-- %s, %.1f s\n"):format(outcome, (ev.now() - start) / 1000))
    group:cancel()
  end)
  current:catch(function(err)
    return err.code == "cancelled" or broken:reject(err)
  end)
end

local function follow_changes()
  local watcher <close> = fs.watch(directory, { recursive = true, debounce = 100 })
  restart("watching " .. directory)
  for change in ev.each(watcher, "receive") do
    local name = change.name or ""
    if not (("/" .. name):find "/%." or name:find "~$" or ignored and name:find(ignored)) then
      restart(name .. " " .. change.event)
    end
  end
  error(directory .. " is gone", 0)
end

local function follow_keys()
  local _ <close> = terminal.raw()
  repeat
    local key = await(stdio.stdin:read(1))
    if key == "r" then
      restart "rerun"
    end
  until key == "q" or not key
end

local STATUS = { HUP = 129, INT = 130, QUIT = 131, TERM = 143 }
local signals = signal.watch { "HUP", "INT", "QUIT", "TERM" }
local keys = terminal.is_terminal(stdio.stdin) and ev.spawn(follow_keys) or nil
local ending = ev.race { signals:receive(), ev.spawn(follow_changes), broken, keys }
local ok, cause = pcall(await, ending)
current:cancel()
await(one_at_a_time:acquire())
stdout:write(erase)
io.stderr:write(ok and "" or ("watch.lua: %s\n"):format(cause))
os.exit(ok and (STATUS[cause] or 0) or 1)
