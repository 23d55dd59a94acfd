-- The memory that a server holds for a WebSocket between its messages.

local wire = require "web.wire"

return require "web.idling"(function(port)
  local stream = wire.upgrade(port)
  wire.send(stream)
  wire.expect(stream)
  return stream
end)
