-- Runs shell commands side by side: lua parallel.lua JOBS COMMAND...
-- Each command's output is printed in one piece. Ctrl-C ends the commands and their children.
local ev = require "evloop"
local process = require "evloop.process"
local signal = require "evloop.signal"
local await = ev.await

local jobs = math.tointeger(tonumber(arg[1] or ""))
if not jobs or jobs < 1 then
  io.stderr:write("usage: parallel.lua JOBS COMMAND...\n")
  os.exit(2)
end

local status = 0

local function run(command)
  local result = await(process.run { "sh", "-c", command, stderr = "stdout", group = true })
  io.stdout:write(result.stdout):flush()
  if result.code ~= 0 then
    io.stderr:write(("failed (%s): %s\n"):format(result.signal or result.code, command))
    status = 1
  end
end

local interrupts = signal.watch "INT"

-- This returns once the loop is empty, and so once every child has been reaped.
ev.run(function()
  local all = ev.map({ table.unpack(arg, 2) }, run, { limit = jobs })
  if await(ev.first { finished = all, interrupted = interrupts:receive() }) == "interrupted" then
    all:cancel()
    status = 130
  end
end)
os.exit(status)
