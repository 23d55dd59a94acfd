-- Both ends of WebSockets, plain and with TLS.

local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local ledger = require "spec.stress.soak.ledger"
local websocket = require "evloop.websocket"

local await, random = ev.await, math.random

local function handler(request)
  return websocket.accept(request, function(ws)
    for message, kind in ev.each(ws, "receive") do
      await(ws:send(ledger.received("websocket, out", message), kind))
    end
  end)
end

local some_url = fixtures.serve_http("ws", handler)

local activities = {}

function activities.conversation()
  local options = { tls = fixtures.CLIENT_TLS, proxy = false }
  local ws <close> = await(websocket.connect(some_url(), options))
  local count = random(10)
  for _ = 1, count do
    ws:send(ledger.sent("websocket, back", ledger.sent "websocket, out"), "binary")
  end
  for _ = 1, count do
    local ok, message = fixtures.briefly(ws:receive())
    ledger.received("websocket, back", ok and message or await(ws:receive()))
  end
  await(ws:close())
  assert(ws.close_code == 1000, ws.close_reason)
end

return activities
