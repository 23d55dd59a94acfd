-- LuaSocket's `socket.unix`.

local core = require "evloop.core"
local tcp = require "evloop.internal.socket.tcp"
local udp = require "evloop.internal.socket.udp"

core.internal_code()

---@return evloop.socket.Tcp?, string?
local function stream()
  return tcp.new "unix"
end

---@return evloop.socket.Udp?, string?
local function datagrams()
  return udp.new "unix"
end

return setmetatable(
  { stream = stream, tcp = stream, dgram = datagrams, udp = datagrams },
  { __call = stream }
)
