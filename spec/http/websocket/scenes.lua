-- Servers for the WebSocket specs, and peers whose frames are written and read by hand.
local ev = require "evloop"
local http = require "evloop.http"
local http_core = require "evloop.http_core"
local net = require "evloop.net"
local websocket = require "evloop.websocket"

local scenes = {}

-- The example of RFC 6455.
scenes.KEY, scenes.ANSWER = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

function scenes.await(promise)
  return ev.await(ev.timeout(promise, 60000))
end

local await = scenes.await

function scenes.echo(ws)
  for message, kind in ev.each(ws, "receive") do
    ev.await(ws:send(message, kind))
  end
end

--- A server that accepts every request. Returns it, its URL and its port.
function scenes.serve(fn, options, server_options)
  local server = http.serve(server_options or {}, function(request)
    return websocket.accept(request, fn, options)
  end)
  local _, port = server:address()
  return server, "ws://127.0.0.1:" .. port, port
end

local function masked(payload, mask)
  local at = 0
  return (
    payload:gsub(".", function(byte)
      at = at % 4 + 1
      return string.char(byte:byte() ~ mask:byte(at))
    end)
  )
end

--- `first` is the frame's first byte. `size` is what its header claims.
function scenes.frame(first, payload, has_mask, size)
  size = size or #payload
  local bit, mask = has_mask and 0x80 or 0, has_mask and "\x37\xfa\x21\x3d" or ""
  local header = math.ult(size, 126) and ("BB"):pack(first, bit | size)
    or math.ult(size, 65536) and (">BBI2"):pack(first, bit | 126, size)
    or (">BBi8"):pack(first, bit | 127, size)
  return header .. mask .. (has_mask and masked(payload, mask) or payload)
end

local Peer = {}
Peer.__index = Peer

function Peer:frame(first, payload, size)
  return scenes.frame(first, payload, self.is_client, size)
end

function Peer:send(first, payload, size)
  return self.stream:write(self:frame(first, payload, size))
end

--- The next frame's first byte, payload and mask.
function Peer:read()
  local function take(size)
    return await(self.stream:read_exactly(size))
  end
  local first, second = take(2):byte(1, 2)
  assert(second >= 0x80 ~= self.is_client, "only a client's frames have masks")
  local size = second & 0x7f
  size = size == 126 and (">I2"):unpack(take(2)) or size == 127 and (">I8"):unpack(take(8)) or size
  local mask = second >= 0x80 and take(4)
  return first, mask and masked(take(size), mask) or take(size), mask
end

--- The code and the reason of the next frame, which must be a close.
function Peer:read_close()
  local first, payload = self:read()
  assert(first == 0x88, ("a close expected, got the first byte %x"):format(first))
  return payload ~= "" and (">I2"):unpack(payload) or nil, payload:sub(3)
end

function Peer:__close()
  self.stream:abort()
  if self.clean_up then
    self.clean_up()
  end
end

local function read_head(stream)
  local head, headers = await(stream:read_until "\r\n\r\n"), {}
  for name, value in head:gmatch "\n([^:]+): *([^\r]*)" do
    headers[name:lower()] = value
  end
  return head:match "^[^\r]*", headers
end

local function write_head(stream, line, headers, changes, rest)
  for name, value in pairs(changes or {}) do
    headers[name] = value or nil
  end
  local lines = { line }
  for name, value in pairs(headers) do
    lines[#lines + 1] = name .. ": " .. value
  end
  stream:write(table.concat(lines, "\r\n") .. "\r\n\r\n" .. (rest or ""))
end

--- Sends a handshake, in which `changes` replaces or drops headers, and then `rest`. Returns the
--- peer, with the answer's `status` and `headers`.
function scenes.knock(port, changes, method, rest)
  local stream = await(net.connect("127.0.0.1", port))
  write_head(stream, (method or "GET") .. " / HTTP/1.1", {
    Host = "localhost",
    Upgrade = "websocket",
    Connection = "Upgrade",
    ["Sec-WebSocket-Key"] = scenes.KEY,
    ["Sec-WebSocket-Version"] = "13",
  }, changes, rest)
  local line, headers = read_head(stream)
  local status = tonumber(line:match " (%d+)")
  return setmetatable(
    { stream = stream, is_client = true, status = status, headers = headers },
    Peer
  )
end

--- Answers one `websocket.connect`. Returns the peer, with the request's `line` and `headers`, and
--- the promise of the WebSocket.
function scenes.answer(options, changes, rest)
  local listener <close> = net.listen()
  local url = ("ws://127.0.0.1:%d/a?b=c"):format(select(2, listener:address()))
  local connecting = websocket.connect(url, options)
  local stream = await(listener:accept())
  local line, headers = read_head(stream)
  write_head(stream, "HTTP/1.1 101 Switching Protocols", {
    Upgrade = "WebSocket",
    Connection = "upgrade",
    ["Sec-WebSocket-Accept"] = http_core.websocket_answer(headers["sec-websocket-key"]),
  }, changes, rest)
  local peer = { stream = stream, is_client = false, line = line, headers = headers }
  return setmetatable(peer, Peer), connecting
end

--- A peer, and the WebSocket of this side, "server" or "client", that it talks to.
function scenes.pair(side, options)
  if side == "client" then
    local peer, connecting = scenes.answer(options)
    local ws = await(connecting)
    function peer.clean_up()
      await(ws:close())
    end
    return peer, ws
  end
  local accepted, done = ev.promise(), ev.promise()
  local server, _, port = scenes.serve(function(ws)
    accepted:resolve(ws)
    ev.await(done)
  end, options)
  local peer = scenes.knock(port)
  function peer.clean_up()
    done:resolve()
    await(server:close())
  end
  return peer, await(accepted)
end

return scenes
