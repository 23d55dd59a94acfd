-- A WebSocket server passes one client's messages on to all 1,000. Each is sent once all have the
-- one before, so that no server can put two in one write.

local wire = require "web.wire"

local function round(streams)
  wire.send(streams[1])
  for index = #streams, 1, -1 do
    wire.expect(streams[index])
  end
  return #streams
end

return require "web.messaging"({ application = "broadcast", clients = 1000, round = round })
