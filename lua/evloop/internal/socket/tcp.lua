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
---@field failed? boolean the system has failed to connect its descriptor
local Tcp = {}

local class = { release = transfer.release, __gc = transfer.collect }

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
  object.reopen(self)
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

---@param socket evloop.socket.Tcp
local function become_stream(socket)
  local stream = socket.bare:into_stream()
  socket.bare, socket.role = nil, "client"
  attach(socket, stream)
end

---Waits for a connection that is under way, and returns whether it still is. A failure is kept for
---the next call to tell. Only a socket that never waits goes on connecting after its time is up.
---@param socket evloop.socket.Tcp
---@param deadline? number
---@return boolean
local function await_opening(socket, deadline)
  local opening = socket.opening --[[@as evloop.Promise]]
  local ok, result = calls.wait(socket, opening, deadline)
  if socket.opening ~= opening then
    return false
  elseif not ok and never_waits(socket) and opening:state() ~= "rejected" then
    return true
  elseif not ok then
    transfer.release(socket)
    socket.closed, socket.failure = nil, result
    return false
  end
  socket.opening = nil
  if not socket.bare then
    attach(socket, result)
    return false
  end
  ok, socket.failure = calls.try(socket.bare.connect_result, socket.bare)
  socket.failed = not ok
  if ok then
    become_stream(socket)
  end
  return false
end

---@param socket evloop.socket.Tcp
---@param deadline? number
---@return boolean, string?
function class.finish_opening(socket, deadline)
  if await_opening(socket, deadline) then
    return false, "timeout"
  elseif socket.stream then
    return true
  end
  return false, object.take_failure(socket) or "closed"
end

---@param socket evloop.socket.Tcp
---@param host string
---@param service string
---@return evloop.Promise?, string?
local function begin_connecting(socket, host, service)
  if not (socket.family or socket.fd >= 0 or never_waits(socket) or host:find "[*\0]") then
    local port, err = names.port(socket, service)
    if port ~= 0 then
      return port and calls.keep(net.connect(host, port)), err
    end
  end
  local address, err = names.address(socket, host, service)
  local ok, why = object.apply(socket, "connect", address, err)
  if why == "closed" and socket.failed then -- Linux spends a call on forgetting the failure
    ok, why = object.apply(socket, "connect", address)
  end
  return ok and core.writable(socket.fd), why
end

---A Unix socket connects at once, unless the listener's backlog is full.
---@param socket evloop.socket.Tcp
---@param path string
---@return integer?, string?
local function connect_to_path(socket, path)
  return object.retry(socket, function(bare)
    local connected, err = calls.try(bare.connect, bare, path)
    if connected or err == "already connected" then
      become_stream(socket)
    end
    return connected and 1, err
  end)
end

---@param host string
---@param port? integer|string
---@return integer?, string?
function Tcp:connect(host, port)
  host, port = names.check(self, "connect", 1, host, port)
  object.reopen(self)
  if self.stream and self.untold then
    self.untold = nil
    return 1
  elseif self.stream or self.role == "server" and self.bare then
    return nil, "already connected"
  elseif self.failure then
    return nil, object.take_failure(self)
  elseif self.family == "unix" then
    return connect_to_path(self, host)
  end
  local deadline = calls.deadline(self)
  if not self.opening then
    local opening, err = begin_connecting(self, host, port)
    self.role, self.host = "client", host
    if self.closed then
      self.opening = opening
      transfer.stop_opening(self)
      return nil, "closed"
    elseif err == "already connected" then
      become_stream(self)
    end
    self.opening, self.untold = opening, opening ~= nil
    if not opening or never_waits(self) then
      return nil, err or "timeout"
    end
  end
  local ok, err = class.finish_opening(self, deadline)
  if not ok then
    return nil, self.opening and "Operation already in progress" or err
  end
  self.untold = nil
  return 1
end

---@param fd integer
function Tcp:setfd(fd)
  local number = calls.check_number("setfd", 1, fd)
  if number == self.fd and number >= 0 then
    return
  end
  local stream = transfer.detach(self)
  if stream then
    core.stream_give_away(stream)
  end
  object.set_descriptor(self, number)
  self.untold = nil
  if self.role == "client" and self.bare and calls.try(self.bare.peer, self.bare) then
    become_stream(self)
  end
end

---Takes note of a connection that has just been made, or has failed.
---@param socket evloop.socket.Tcp
local function poll_opening(socket)
  if socket.opening and socket.opening:state() ~= "pending" then
    await_opening(socket)
  end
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
  poll_opening(self)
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
  poll_opening(socket)
  return socket.opening or not socket.stream or ask(socket)
end

---It reads nothing, so that the input is still there for `ssl.wrap` or the descriptor's next owner.
---@param socket evloop.socket.Tcp
---@return true|evloop.Promise
local function has_input(socket)
  return socket.position <= #socket.buffer
    or core.stream_has_input(socket.stream)
    or object.readable(socket)
end

---@param socket evloop.socket.Tcp
---@return true|evloop.Promise
function class.readable(socket)
  if socket.bare and socket.role ~= "client" then
    return object.readable(socket)
  end
  return once_connected(has_input, socket)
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
