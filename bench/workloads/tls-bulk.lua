-- A server sends bytes to its client over TLS, in one loop, with back-pressure.

local securing = require "support.securing"

local MEBIBYTES = 1024
local CHUNK = ("x"):rep(65536)
local CHUNKS = (MEBIBYTES << 20) // #CHUNK

local workload = { unit = "µs a MiB" }

local function measure(run, write, read)
  local function send(stream)
    for _ = 1, CHUNKS do
      write(stream)
    end
  end
  local function receive(stream)
    local left = MEBIBYTES << 20
    while left > 0 do
      left = left - #read(stream)
    end
    assert(left == 0, "wrong count of bytes")
  end
  return run(1, send, receive) / MEBIBYTES / 1000
end

function workload.evloop()
  local await = require("evloop").await
  return measure(securing.evloop, function(stream)
    await(stream:write(CHUNK))
  end, function(stream)
    return await(stream:read())
  end)
end

function workload.cqueues()
  return measure(securing.cqueues, function(stream)
    assert(stream:write(CHUNK))
  end, function(stream)
    return assert(stream:read(-#CHUNK))
  end)
end

return workload
