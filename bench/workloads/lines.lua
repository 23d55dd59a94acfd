-- A task reads short lines from a child's pipe.

local meter = require "support.meter"

local LINES, LENGTH = 2000000, 39
local SCRIPT = ("yes %s 2>/dev/null | head -n %d"):format(("x"):rep(LENGTH), LINES)

local workload = { unit = "CPU ns a line" }

local total = 0

local function consume(next_line)
  local sum = 0
  for line in next_line do
    sum = sum + #line
  end
  total = sum
end

local function measure(run)
  local cost = meter.cpu_ns(LINES, run)
  assert(total == LINES * LENGTH, "wrong lines")
  return cost
end

function workload.evloop()
  local ev, process = require "evloop", require "evloop.process"
  return measure(function()
    ev.run(function()
      local child <close> = process.spawn { "sh", "-c", SCRIPT, stdout = "pipe" }
      consume(child.stdout:lines())
    end)
  end)
end

-- Given a new pipe handle, uv.spawn would make a pair of sockets.
function workload.luv()
  local uv, by_lines = require "luv", require "support.luv_lines"
  return measure(function()
    local ends, pipe = assert(uv.pipe()), uv.new_pipe()
    assert(
      uv.spawn("sh", { args = { "-c", SCRIPT }, stdio = { 0, ends.write, 2 } }, function() end)
    )
    uv.fs_close(ends.write)
    pipe:open(ends.read)
    by_lines(pipe, consume)
    uv.run()
  end)
end

function workload.cqueues()
  local cqueues, socket = require "cqueues", require "cqueues.socket"
  return measure(function()
    local child <close> = assert(io.popen(SCRIPT))
    local pipe = assert(socket.dup(child))
    pipe:setbufsiz(65536)
    assert(cqueues.new():wrap(consume, pipe:lines "*l"):loop())
  end)
end

return workload
