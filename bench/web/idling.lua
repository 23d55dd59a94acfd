-- Makes the workloads that measure a server's memory for each idle connection. `open(port)` gives
-- such a connection.

local children = require "web.children"
local folder = require "spec.support.folder"
local meter = require "support.meter"
local wire = require "web.wire"

local BATCH, WARM_UP_BATCHES, BATCHES = 250, 4, 16

local function measure(contender, open)
  local dir <close> = folder()
  local server <close> = children.server(contender, { application = "idle" }, dir)
  local streams = {}

  -- The server collects after each batch, so that the next one reuses the memory of its garbage.
  local function add(batches)
    for _ = 1, batches do
      for _ = 1, BATCH do
        streams[#streams + 1] = open(server.port)
      end
      wire.get(server.port, "/collect"):close()
    end
  end

  add(WARM_UP_BATCHES)
  return meter.resident_bytes(BATCHES * BATCH, function()
    add(BATCHES)
  end, server.pid)
end

return function(open)
  return children.workload("bytes a connection", function(contender)
    return measure(contender, open)
  end)
end
