-- TCP, plain and with TLS, and child processes.

local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local ledger = require "spec.stress.soak.ledger"
local process = require "evloop.process"

local await = ev.await

local function echo(stream)
  for chunk in ev.each(stream, "read") do
    await(stream:write(chunk))
  end
end

local connect_echo = fixtures.serve(echo)

local connect_tls_echo = fixtures.serve(function(stream)
  echo(fixtures.accept_tls(stream))
end)

local connect_sink = fixtures.serve(function(stream)
  ledger.received("cancelled writer", await(stream:read_all()))
end)

local activities = {}

function activities.tcp()
  ledger.received("tcp", fixtures.round_trip(connect_echo(), ledger.sent "tcp"))
end

function activities.tls()
  local stream = fixtures.start_tls(connect_tls_echo())
  ledger.received("tls", fixtures.round_trip(stream, ledger.sent "tls"))
end

-- Cancelling a write takes no bytes back.
function activities.cancelled_writer()
  local stream <close>, parts = connect_sink(), {}
  assert(not fixtures.briefly(ev.spawn(function()
    while true do
      parts[#parts + 1] = ledger.some_bytes()
      await(stream:write(parts[#parts]))
      await(ev.sleep(0))
    end
  end)))
  ledger.sent("cancelled writer", table.concat(parts))
end

function activities.child()
  ledger.received("child", await(process.run { "cat", input = ledger.sent "child" }).stdout)
  local sleeper <close> = process.spawn { "sleep", "60" }
  assert(not fixtures.briefly(sleeper:wait()))
end

return activities
