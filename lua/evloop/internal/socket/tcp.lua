-- TCP and Unix stream sockets. Each begins as a master, and becomes a client or a server.

local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"
local names = require "evloop.internal.socket.names"
local net = require "evloop.net"
local object = require "evloop.internal.socket.object"
local options = require "evloop.internal.socket.options"
local transfer = require "evloop.internal.socket.transfer"

core.internal_code()

-- The system cuts this down to the most that it allows.
local LONGEST_BACKLOG = 65535

---@class evloop.socket.Tcp: evloop.socket.Connection
---@field untold? boolean no `connect` has said yet that it is connected
local Tcp = {}

local class = { release = transfer.release }

local tcp = {}

---@param socket evloop.socket.Tcp
---@param stream evloop.Stream
local function attach(socket, stream)
  socket.stream, socket.fd = stream, core.stream_descriptor(stream)
  socket.family = socket.family or names.family_of(stream:address() --[[@as string]])
end

---@param family? string
---@return evloop.socket.Tcp
local function new(family)
  local kind = family == "unix" and "unixstream" or "tcp"
  return transfer.new({ kind = kind, role = "master", family = family, fd = -1 }, class)
end

---@param family? string
---@return evloop.socket.Tcp?, string?
function tcp.new(family)
  return object.opened(new(family), family)
end

-- Serving

---@param host string
---@param port? integer|string
---@return integer?, string?
function Tcp:bind(host, port)
  object.check_role(self, "master", "bind")
  host, port = names.check(self, "bind", 1, host, port)
  return object.apply(self, "bind", names.address(self, host, port))
end

---@param backlog? integer
---@return integer?, string?
function Tcp:listen(backlog)
  object.check_role(self, "master", "listen")
  backlog = backlog == nil and LONGEST_BACKLOG or calls.check_number("listen", 1, backlog) // 1
  if not self.bare then
    return nil, "Bad file descriptor"
  end
  local ok, err =
    calls.try(self.bare.listen, self.bare, math.max(0, math.min(backlog, LONGEST_BACKLOG)))
  if not ok then
    return nil, err
  end
  self.role = "server"
  return 1
end

---@return evloop.socket.Tcp?, string?
function Tcp:accept()
  object.check_role(self, "server", "accept")
  local stream, err = object.take(self, "accept")
  if not stream then
    return nil, err
  end
  local client = new(self.family)
  client.role = "client"
  attach(client, stream)
  return client
end

-- Connecting

---@param socket evloop.socket.Tcp
---@return boolean
local function never_waits(socket)
  return socket.block == 0 or socket.total == 0
end

---Only a socket that never waits goes on connecting after its time is up.
---@param socket evloop.socket.Tcp
---@param deadline? number
---@return boolean, string?
function class.finish_opening(socket, deadline)
  local opening = socket.opening --[[@as evloop.Promise]]
  local ok, result = calls.wait(socket, opening, deadline)
  if socket.opening ~= opening then
    return socket.stream ~= nil, socket.failure or "closed"
  elseif ok then
    socket.opening = nil
    attach(socket, result)
    return true
  elseif not (result == "timeout" and never_waits(socket) and opening:state() ~= "rejected") then
    transfer.stop_opening(socket)
    socket.failure, socket.fd = result, -1
  end
  return false, result
end

---@param socket evloop.socket.Tcp
---@param host string
---@param service string
---@return evloop.Promise?, string?
local function begin_connecting(socket, host, service)
  if not (socket.family or never_waits(socket) or host:find "[*\0]") then
    local port, err = names.port(socket, service)
    if port ~= 0 then
      return port and net.connect(host, port), err
    end
  end
  local ok, err = object.apply(socket, "connect", names.address(socket, host, service))
  if not ok then
    return nil, err
  end
  local bare = socket.bare
  socket.bare = nil
  return bare:into_stream()
end

---@param host string
---@param port? integer|string
---@return integer?, string?
function Tcp:connect(host, port)
  host, port = names.check(self, "connect", 1, host, port)
  if self.closed then
    return nil, "closed"
  elseif self.stream and self.untold then
    self.untold = nil
    return 1
  elseif self.stream or self.role == "server" then
    return nil, "already connected"
  end
  local deadline = calls.deadline(self)
  if not self.opening then
    local opening, err = begin_connecting(self, host, port)
    self.role, self.host, self.failure = "client", host, err
    if not opening then
      return nil, err
    end
    self.opening = calls.keep(opening)
  end
  local ok, err = class.finish_opening(self, deadline)
  self.untold = not ok
  if not ok then
    return nil, err
  end
  return 1
end

Tcp.setpeername, Tcp.setsockname = Tcp.connect, Tcp.bind

---@param mode? "both"|"send"|"receive"
---@return integer
function Tcp:shutdown(mode)
  object.check_role(self, "client", "shutdown")
  mode = mode or "both"
  if mode ~= "both" and mode ~= "send" and mode ~= "receive" then
    calls.refuse("shutdown", 1, ("invalid option '%s'"):format(mode))
  end
  if self.stream and mode ~= "receive" then
    calls.keep(self.stream:shutdown())
  end
  if self.stream and mode ~= "send" then
    core.socket_stop_input(self.fd)
  end
  return 1
end

-- Readiness

---@param ask fun(socket: evloop.socket.Tcp): true|evloop.Promise
---@param socket evloop.socket.Tcp
---@return true|evloop.Promise
local function once_connected(ask, socket)
  if socket.opening and socket.opening:state() == "pending" then
    return socket.opening
  elseif socket.opening then
    class.finish_opening(socket)
  end
  return not socket.stream or ask(socket)
end

---@param socket evloop.socket.Tcp
---@return true|evloop.Promise
function class.readable(socket)
  return socket.bare and object.readable(socket) or once_connected(transfer.readable, socket)
end

---@param socket evloop.socket.Tcp
---@return true|evloop.Promise
function class.writable(socket)
  return socket.role == "server" and core.promise() or once_connected(transfer.writable, socket)
end

object.class(class, transfer.methods, options, Tcp)

-- It checks its socket itself: a call more would show in the cost of a line that is in the buffer.
class.__index.receive = transfer.methods.receive

---@param value any
---@return boolean
function tcp.is_socket(value)
  return getmetatable(value) == class
end

-- Shortcuts

---@param socket evloop.socket.Tcp
---@param ok any
---@param err? string
---@return evloop.socket.Tcp?, string?
local function keep_if(socket, ok, err)
  if not ok then
    socket:close()
    return nil, err
  end
  return socket
end

---@param host string
---@param port integer|string
---@param local_host? string
---@param local_port? integer|string
---@param family? "inet"|"inet6"|"unspec"
---@return evloop.socket.Tcp?, string?
function tcp.connect(host, port, local_host, local_port, family)
  if family ~= nil and family ~= "inet" and family ~= "inet6" and family ~= "unspec" then
    calls.refuse("connect", 5, ("invalid option '%s'"):format(family))
  end
  local socket = new(family ~= "unspec" and family or nil)
  host, port = names.check(socket, "connect", 1, host, port)
  if local_host then
    local bound, err = socket:bind(names.check(socket, "connect", 3, local_host, local_port or 0))
    if not bound then
      return keep_if(socket, bound, err)
    end
  end
  return keep_if(socket, socket:connect(host, port))
end

---@param host string
---@param port integer|string
---@param backlog? integer
---@return evloop.socket.Tcp?, string?
function tcp.bind(host, port, backlog)
  calls.check_number("bind", 3, backlog or 0)
  local socket = new()
  local address, err = names.address(socket, names.check(socket, "bind", 1, host, port))
  if address and object.open(socket, address.family) then
    options.setoption(socket, "reuseaddr", true)
  end
  local bound, why = object.apply(socket, "bind", address, err)
  if not bound then
    return keep_if(socket, bound, why)
  end
  return keep_if(socket, socket:listen(backlog or nil))
end

return tcp
