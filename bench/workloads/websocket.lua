-- A WebSocket server echoes the messages of 64 clients, which wait for each echo.

local ev = require "evloop"
local wire = require "web.wire"

local ECHOES = 100

local function talk(stream)
  for _ = 1, ECHOES do
    wire.send(stream)
    wire.expect(stream)
  end
end

local function round(streams)
  ev.await(ev.map(streams, talk))
  return #streams * ECHOES
end

return require "web.messaging"({
  application = "websocket",
  clients = 64,
  round = round,
  has_limit = true,
})
