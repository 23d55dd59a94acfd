-- A client connects again and again, verifies the server, and reads a line from it.

local securing = require "support.securing"

local CONNECTIONS = 300

local workload = { unit = "µs a connection" }

local function greet(stream)
  stream:write "hello\n"
end

function workload.evloop()
  local await = require("evloop").await
  return securing.evloop(CONNECTIONS, greet, function(stream)
    assert(await(stream:read_line()) == "hello")
  end) / 1000
end

function workload.cqueues()
  return securing.cqueues(CONNECTIONS, greet, function(stream)
    assert(stream:read "*l" == "hello")
  end) / 1000
end

return workload
