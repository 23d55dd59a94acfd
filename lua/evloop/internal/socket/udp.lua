-- UDP and Unix datagram sockets.

local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"
local names = require "evloop.internal.socket.names"
local object = require "evloop.internal.socket.object"
local options = require "evloop.internal.socket.options"

core.internal_code()

local udp = { DATAGRAM_SIZE = 8192 }

---@class evloop.socket.Udp: evloop.socket.Object
local Udp = {}

local class = { release = object.release }

---@param family? string
---@return evloop.socket.Udp?, string?
function udp.new(family)
  local kind = family == "unix" and "unixdgram" or "udp"
  local socket =
    setmetatable({ kind = kind, role = "unconnected", datagrams = true, fd = -1 }, class)
  return object.opened(socket, family)
end

---@param host string
---@param port? integer|string
---@return integer?, string?
function Udp:setsockname(host, port)
  object.check_role(self, "unconnected", "setsockname")
  host, port = names.check(self, "setsockname", 1, host, port)
  object.reopen(self)
  return object.apply(self, "bind", names.address(self, host, port))
end

---@param host string `"*"` lifts the peer
---@param port? integer|string
---@return integer?, string?
function Udp:setpeername(host, port)
  if host == "*" and self.family ~= "unix" then
    if self.bare and self.role == "connected" then
      calls.try(self.bare.clear_peer, self.bare)
    end
    self.role = "unconnected"
    return 1
  end
  host, port = names.check(self, "setpeername", 1, host, port)
  if self.closed and self.family == "unix" then
    return nil, "closed"
  end
  object.reopen(self)
  local ok, err = object.apply(self, "connect", names.address(self, host, port))
  if not ok then
    return nil, err
  end
  self.role = "connected"
  return 1
end

Udp.bind, Udp.connect = Udp.setsockname, Udp.setpeername

---@param fd integer
function Udp:setfd(fd)
  object.set_descriptor(self, calls.check_number("setfd", 1, fd))
end

---@param socket evloop.socket.Udp
---@param data string
---@param host? string
---@param port? integer
---@return integer?, string?
local function send(socket, data, host, port)
  if not socket.bare then
    return nil, "refused" -- LuaSocket's word for a closed datagram socket
  end
  return object.retry(socket, function(bare)
    local sent, err = calls.try(bare.send, bare, data, host, port)
    return sent and #data, err
  end)
end

---@param data string
---@return integer?, string?
function Udp:send(data)
  object.check_role(self, "connected", "send")
  return send(self, calls.check_string("send", 1, data))
end

---@param data string
---@param host string
---@param port? integer|string
---@return integer?, string?
function Udp:sendto(data, host, port)
  object.check_role(self, "unconnected", "sendto")
  data = calls.check_string("sendto", 1, data)
  local address, err = names.address(self, names.check(self, "sendto", 2, host, port))
  if not address then
    return nil, err
  end
  if not self.family then
    object.reopen(self)
    local bare, why = object.open(self, address.family)
    if not bare then
      return nil, why
    end
  end
  return send(self, data, address.host, address.port)
end

---@param socket evloop.socket.Udp
---@param size number
---@return string?, string?, integer?
local function receive(socket, size)
  local data, host, port = object.take(socket, "receive")
  return data and data:sub(1, math.floor(math.max(0, math.min(size, #data)))), host, port
end

---@param size? integer
---@return string?, string?
function Udp:receive(size)
  local data, err = receive(self, calls.check_number("receive", 1, size or udp.DATAGRAM_SIZE))
  if not data then
    return nil, err
  end
  return data
end

---@param size? integer
---@return string?, string?, integer?
function Udp:receivefrom(size)
  object.check_role(self, "unconnected", "receivefrom")
  local data, host, port =
    receive(self, calls.check_number("receivefrom", 1, size or udp.DATAGRAM_SIZE))
  if not port then
    return data, host
  end
  return data, host, port
end

---@return boolean
function Udp.dirty()
  return false
end

---@param socket evloop.socket.Udp
---@return true|evloop.Promise
function class.readable(socket)
  return not socket.bare or object.readable(socket)
end

---@return true
function class.writable()
  return true
end

object.class(class, options, Udp)

return udp
