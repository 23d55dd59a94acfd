-- A client that sends prepared bytes and compares what comes back, so that it costs less than the
-- server that it loads.

local ev = require "evloop"
local net = require "evloop.net"

local await = ev.await

local USER_AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"

-- The key and its answer are the example in RFC 6455.
local KEY, ACCEPT = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
local UPGRADE = "Upgrade: websocket\r\nConnection: Upgrade\r\n"

local MESSAGE, MASK = ("0123456789"):rep(10), "\x37\xfa\x21\x3d"
local FINAL_TEXT, MASKED = 0x81, 0x80

local FRAME_FROM_SERVER = string.char(FINAL_TEXT, #MESSAGE) .. MESSAGE
local FRAME_FROM_CLIENT = string.char(FINAL_TEXT, MASKED | #MESSAGE)
  .. MASK
  .. MESSAGE:gsub("()(.)", function(position, character)
    return string.char(character:byte() ~ MASK:byte((position - 1) % #MASK + 1))
  end)

local wire = {
  PATH = "/articles/2024/hello",
  BROWSER_HEADERS = {
    "User-Agent: " .. USER_AGENT,
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language: en-US,en;q=0.5",
    "Accept-Encoding: gzip, deflate, br",
    "Cookie: session=0123456789abcdef0123456789abcdef; theme=dark",
  },
  SWITCHING = ("HTTP/1.1 101 Switching Protocols\r\n%sSec-WebSocket-Accept: %s\r\n\r\n"):format(
    UPGRADE,
    ACCEPT
  ),
}

---The body with which the echoing handler answers.
function wire.echo_of(path)
  return path .. " " .. USER_AGENT
end

-- Gives a new connection, and the head of the response on it.
local function request(port, path, more_headers)
  local stream = await(net.connect("127.0.0.1", port))
  local headers = table.concat(wire.BROWSER_HEADERS, "\r\n") .. "\r\n" .. more_headers
  stream:write(("GET %s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n%s\r\n"):format(path, port, headers))
  return stream, await(stream:read_until "\r\n\r\n")
end

---A connection on which the echoing handler has answered one request.
function wire.get(port, path)
  local stream, head = request(port, path or wire.PATH, "")
  local body = wire.echo_of(path or wire.PATH)
  assert(head:find "^HTTP/1.1 200" and await(stream:read_exactly(#body)) == body, head)
  return stream
end

---A connection that has become a WebSocket.
function wire.upgrade(port)
  local headers = ("%sSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n"):format(UPGRADE, KEY)
  local stream, head = request(port, "/socket", headers)
  assert(head:find "^HTTP/1.1 101" and head:find(ACCEPT, 1, true), head)
  return stream
end

---Sends the text message of 100 bytes.
function wire.send(stream)
  stream:write(FRAME_FROM_CLIENT)
end

---Awaits that message.
function wire.expect(stream)
  assert(await(stream:read_exactly(#FRAME_FROM_SERVER)) == FRAME_FROM_SERVER, "wrong message")
end

return wire
