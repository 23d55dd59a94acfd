-- Makes the workloads in which clients exchange messages with a WebSocket server. A plan has the
-- fields that `children.server` takes, and:
--   clients    how many connect
--   round      a function of their streams, which gives the number of messages that they received
--   has_limit  true if the C server takes part

local children = require "web.children"
local ev = require "evloop"
local folder = require "spec.support.folder"
local meter = require "support.meter"
local wire = require "web.wire"

local LOAD_MS = 1000

local function measure(contender, plan)
  local dir <close> = folder()
  local server <close> = children.server(contender, plan, dir)
  local streams = {}
  for index = 1, plan.clients do
    streams[index] = wire.upgrade(server.port)
  end
  local function load()
    local messages, deadline = 0, ev.now() + LOAD_MS
    repeat
      messages = messages + plan.round(streams)
    until ev.now() >= deadline
    return messages
  end
  load()
  return meter.child_cpu_ns(server.pid, load)
end

return function(plan)
  plan.response = wire.SWITCHING
  return children.workload("CPU ns a message", function(contender)
    return measure(contender, plan)
  end, plan.has_limit)
end
