-- As tls-handshakes, but each connection after the first resumes the session.

local securing = require "support.securing"

local CONNECTIONS = 300

local workload = { unit = "µs a connection" }

local function greet(stream)
  stream:write "hello\n"
end

local function measure(resume)
  local await, info = require("evloop").await, require("evloop.tls").info
  local resumed = 0
  local function listen(stream)
    assert(await(stream:read_line()) == "hello")
    resumed = resumed + (info(stream).resumed and 1 or 0)
  end
  local elapsed = securing.evloop(CONNECTIONS, greet, listen, resume)
  assert(resumed == (resume and CONNECTIONS - 1 or 0), "wrong count of resumed sessions")
  return elapsed / 1000
end

function workload.evloop()
  return measure(true)
end

function workload.full_handshake()
  return measure(false)
end

return workload
