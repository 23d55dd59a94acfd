-- Short commands, a few at a time, whose status, stdout and stderr are collected.

local meter = require "support.meter"

local LANES, ROUNDS = 4, 300

local workload = { unit = "µs a process" }

local finished = 0

local function count(result)
  assert(result.code == 0 and result.stdout == "hello\n" and result.stderr == "", "wrong result")
  finished = finished + 1
end

local function measure(run)
  local cost = meter.elapsed_ns(LANES * ROUNDS, run) / 1000
  assert(finished == LANES * ROUNDS, "some processes never ended")
  return cost
end

function workload.evloop()
  local ev, process = require "evloop", require "evloop.process"

  local function lane()
    for _ = 1, ROUNDS do
      count(ev.await(process.run { "echo", "hello" }))
    end
  end

  return measure(function()
    ev.run(function()
      for _ = 1, LANES do
        ev.spawn(lane)
      end
    end)
  end)
end

function workload.luv()
  local uv = require "luv"

  local function lane(rounds)
    local pipes = { stdout = uv.new_pipe(), stderr = uv.new_pipe() }
    local result, open, child = { stdout = "", stderr = "" }, 3, nil

    local function close(handle)
      handle:close()
      open = open - 1
      if open == 0 then
        count(result)
        if rounds > 1 then
          lane(rounds - 1)
        end
      end
    end

    local options = { args = { "hello" }, stdio = { nil, pipes.stdout, pipes.stderr } }
    child = assert(uv.spawn("echo", options, function(code)
      result.code = code
      close(child)
    end))
    for name, pipe in pairs(pipes) do
      pipe:read_start(function(_, bytes)
        if bytes then
          result[name] = result[name] .. bytes
        else
          close(pipe)
        end
      end)
    end
  end

  return measure(function()
    for _ = 1, LANES do
      lane(ROUNDS)
    end
    uv.run()
  end)
end

return workload
