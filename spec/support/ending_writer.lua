-- The writing half of spec/stress/endings_spec.lua, which runs in a child interpreter.
local ev = require "evloop"
local net = require "evloop.net"

local await = ev.await

local writer = {}

--- The exit status of a script that has caught a failure of its writing.
writer.TOLD = 3

--- Bytes in which no stretch is like the one before it.
function writer.payload(size)
  local blocks = {}
  for index = 1, size // 4095 + 1 do
    blocks[index] = ("%06d\n"):format(index):rep(585)
  end
  return table.concat(blocks):sub(1, size)
end

local open = {}

function open.tcp(case)
  return await(net.connect("127.0.0.1", case.port))
end

function open.unix(case)
  return await(net.connect { path = case.path })
end

function open.tls(case)
  local options = { host = "localhost", ca_file = case.ca_file }
  return await(require("evloop.tls").connect("127.0.0.1", case.port, options))
end

function open.file(case)
  return await(require("evloop.fs").open(case.path, "w"))
end

-- A named one, so that its reader is no child of the script and outlives it.
open.pipe = open.file

function open.stdout()
  return require("evloop.stdio").stdout
end

function open.stderr()
  return require("evloop.stdio").stderr
end

local function write_all(stream, case)
  local bytes = writer.payload(case.size)
  for first = 1, #bytes, case.piece do
    local written = stream:write(bytes:sub(first, first + case.piece - 1))
    if case.awaits then
      await(written)
    end
  end
end

local endings = {}

function endings.close(stream, case)
  write_all(stream, case)
  await(stream:close())
end

function endings.abort(stream, case)
  write_all(stream, case)
  local dropped = stream:abort()
  -- A reset also drops what the system holds.
  assert(dropped == 0 and not case.port, "aborted")
end

function endings.error(stream, case)
  local _, err = pcall(function()
    local _ <close> = stream
    write_all(stream, case)
    error("unrelated", 0)
  end)
  assert(err == "unrelated", err)
end

function endings.cancellation(stream, case)
  local task
  task = ev.spawn(function()
    local _ <close> = stream
    await(ev.sleep(0))
    write_all(stream, case)
    task:cancel()
    await(ev.sleep(60e3))
  end)
  local _, err = pcall(await, task)
  assert(err.code == "cancelled", err)
end

endings["end of script"] = write_all
endings["os.exit"] = write_all

--- Returns whether all seemed well.
function writer.write(case)
  return (pcall(endings[case.ending], open[case.transport](case), case))
end

local callers = { ["main code"] = writer.write }

function callers.task(case)
  return await(ev.spawn(writer.write, case))
end

function callers.job(case)
  writer.worker = require("evloop.worker").current():create_worker()
  return await(writer.worker:work(function(copy)
    return require("spec.support.ending_writer").write(copy)
  end, case))
end

function writer.main(case)
  if case.mode == "background" then
    ev.event_loop_start()
  end
  if not callers[case.caller](case) then
    os.exit(writer.TOLD)
  elseif case.ending == "os.exit" then
    os.exit(0)
  end
end

return writer
