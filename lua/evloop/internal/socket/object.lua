-- What every kind of socket object has: time-outs, a descriptor, addresses and an end.
--
-- A class is a metatable. Besides the methods in `__index` it has three functions: `readable` and
-- `writable` give `true`, or a promise after which to ask again; `release` closes the socket.

local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"
local names = require "evloop.internal.socket.names"

core.internal_code()

---@class evloop.socket.Object
---@field kind string such as `"tcp"`
---@field role string such as `"client"`
---@field family? string none until an address decides it
---@field datagrams? boolean
---@field bare? any the system's socket, unless a stream has taken it over
---@field stream? evloop.Stream
---@field fd integer -1 while there is none
---@field closed? boolean
---@field life? integer how often it has been given another descriptor
---@field foreign? boolean `setfd` has given it a descriptor that is no socket, for `select`
---@field failure? string why a connection failed, until a call has told
---@field block? number the most seconds for one wait
---@field total? number the most seconds for one call
---@field linger? table
---@field polled? evloop.Promise a wait for input that `select` has begun
---@field reading? evloop.Promise a read that `select` has begun
---@field setoption fun(self: evloop.socket.Object, name: string, value: any): integer?, string?
---@field getoption fun(self: evloop.socket.Object, name: string): any, string?
local Object = {}

local object = {}

---The sockets that have told their descriptors, so that `select` can see through a wrapper.
---@type table<integer, evloop.socket.Object>
local by_descriptor = setmetatable({}, { __mode = "v" })

---@type table<table, boolean>
local classes = {}

local LONGEST_PAUSE_MS = 16

local TIMEOUT_MODES = { b = "block", t = "total", r = "total" }

---@param seconds? number
---@param mode? string
---@return integer
function Object:settimeout(seconds, mode)
  seconds = seconds == nil and -1 or calls.check_number("settimeout", 1, seconds)
  local field = TIMEOUT_MODES[tostring(mode or "b"):sub(1, 1)]
  if not field then
    calls.refuse("settimeout", 2, "invalid timeout mode")
  end
  self[field] = seconds >= 0 and seconds or nil
  return 1
end

---@return number, number
function Object:gettimeout()
  return self.block or -1, self.total or -1
end

---@return integer
function Object:getfd()
  by_descriptor[self.fd] = self
  return self.fd
end

---@return integer
function Object:close()
  getmetatable(self).release(self)
  return 1
end

---@return string
function Object:getfamily()
  return self.family == "inet6" and "inet6" or "inet4"
end

---@param socket evloop.socket.Object
---@param method "address"|"peer"
---@return any host, any port_or_err, any family
local function one_end(socket, method)
  local handle = socket.stream or socket.bare
  if not handle then
    return nil, "Bad file descriptor"
  end
  local host, port = calls.try(handle[method], handle)
  if not host then
    return nil, port
  elseif not port then
    return host
  end
  return host, port, socket.family
end

---A Unix socket gives only its path. A failure gives `nil` and why.
---@return string host, integer port, string family
function Object:getsockname()
  return one_end(self, "address")
end

---A Unix socket gives only its path. A failure gives `nil` and why.
---@return string host, integer port, string family
function Object:getpeername()
  return one_end(self, "peer")
end

---@param socket evloop.socket.Object
---@return string
local function describe(socket)
  return ("%s{%s}: %p"):format(socket.kind, socket.role, socket)
end

---The call of the method is a tail call, so that its errors still point at the caller's line.
---@param class table
---@param name string
---@param method function of at most three arguments after the socket
---@return function
local function checking_self(class, name, method)
  return function(socket, a, b, c)
    if getmetatable(socket) ~= class then
      error(
        ("calling '%s' on bad self (its socket expected; call it with a colon)"):format(name),
        2
      )
    end
    return method(socket, a, b, c)
  end
end

---@param class table
---@param ... table<string, function> its methods
---@return table
function object.class(class, ...)
  class.__index, class.__tostring = {}, checking_self(class, "__tostring", describe)
  for _, methods in ipairs { Object, ... } do
    for name, method in pairs(methods) do
      class.__index[name] = checking_self(class, name, method)
    end
  end
  class.__close, classes[class] = class.__index.close, true
  return class
end

---Raises unless the socket on which a method was called has this role.
---@param socket evloop.socket.Object
---@param role string
---@param method string
function object.check_role(socket, role, method)
  if type(socket) ~= "table" or socket.role ~= role then
    local kind = classes[getmetatable(socket)] and socket.kind or "socket"
    error(("calling '%s' on bad self (%s{%s} expected)"):format(method, kind, role), 3)
  end
end

---A failure is told once, as the system tells it.
---@param socket evloop.socket.Object
---@return string?
function object.take_failure(socket)
  local failure = socket.failure
  socket.failure = nil
  return failure
end

---@param socket evloop.socket.Object
local function begin_life(socket)
  socket.closed, socket.failure, socket.life = nil, nil, (socket.life or 0) + 1
end

---As in LuaSocket, a closed TCP or UDP socket that is bound or connected gets a new descriptor.
---@param socket evloop.socket.Object
function object.reopen(socket)
  if socket.closed and socket.family ~= "unix" then
    begin_life(socket)
  end
end

---Gives the socket another descriptor, or none. The one that it had stays open.
---@param socket evloop.socket.Object
---@param fd number
function object.set_descriptor(socket, fd)
  if socket.bare then
    socket.bare:give_away()
  end
  object.release(socket)
  if fd < 0 or fd >= 1 << 31 then
    return
  end
  begin_life(socket)
  socket.fd = math.floor(fd)
  socket.bare = core.adopt_socket(socket.fd)
  socket.foreign = not socket.bare
  local host, port = one_end(socket, "address")
  if host and port and socket.family ~= "unix" then
    socket.family = names.family_of(host)
  end
end

---Has the system make the socket, unless it has already.
---@param socket evloop.socket.Object
---@param family string
---@return any bare, string? err
function object.open(socket, family)
  if socket.closed or socket.foreign then
    return nil, "Bad file descriptor"
  elseif not socket.bare then
    local bare, err = calls.try(core.bare_socket, family, socket.datagrams)
    if not bare then
      return nil, err
    end
    socket.bare, socket.fd, socket.family = bare, bare:descriptor(), family
  end
  return socket.bare
end

---Gives a new socket back, opened if its family is known already.
---@param socket any
---@param family? string
---@return any socket, string? err
function object.opened(socket, family)
  if family then
    local bare, err = object.open(socket, family)
    if not bare then
      return nil, err
    end
  end
  return socket
end

---Calls a method of the system's socket that takes an address, and gives 1 if that works.
---@param socket evloop.socket.Object
---@param method string
---@param address? evloop.socket.Address
---@param err? string why there is no address
---@return integer?, string?
function object.apply(socket, method, address, err)
  if not address then
    return nil, err
  end
  local bare, done
  bare, err = object.open(socket, address.family)
  if bare then
    done, err = calls.try(bare[method], bare, address.host, address.port)
  end
  if not done then
    return nil, err
  end
  return 1
end

---Calls a method of the system's socket, waiting for input until it gives something.
---@param socket evloop.socket.Object
---@param method string
---@return any result, any host_or_err, integer? port
function object.take(socket, method)
  local deadline = calls.deadline(socket)
  calls.give_way(socket)
  while socket.bare do
    local result, host, port = calls.try(socket.bare[method], socket.bare)
    if result or host then
      return result, host, port
    end
    local ready, err = calls.wait(socket, socket.bare:readable(), deadline)
    if not ready then
      return nil, err
    end
  end
  return nil, "closed"
end

---Calls `attempt` until it gives a result or a failure. It is for room at the other end of a Unix
---socket, of which no event tells.
---@param socket evloop.socket.Object
---@param attempt fun(bare: any): any, string?
---@return any result, string? err
function object.retry(socket, attempt)
  local bare, pause = socket.bare, 1
  local give_up_at = core.now()
    + math.min(socket.block or math.huge, socket.total or math.huge) * 1000
  calls.give_way(socket)
  while bare and socket.bare == bare do
    local result, err = attempt(bare)
    if result then
      return result
    elseif err then
      return nil, err
    end
    calls.await(socket, core.sleep(math.max(0, math.min(pause, give_up_at - core.now()))))
    if core.now() >= give_up_at then
      return nil, "timeout"
    end
    pause = math.min(pause * 2, LONGEST_PAUSE_MS)
  end
  return nil, "closed"
end

---A promise of input on the system's socket.
---@param socket evloop.socket.Object
---@return evloop.Promise
function object.readable(socket)
  if not (socket.polled and socket.polled:state() == "pending") then
    socket.polled = socket.bare and socket.bare:readable() or core.readable(socket.fd)
  end
  return socket.polled
end

---@param socket evloop.socket.Object
local function cancel_poll(socket)
  if socket.polled then
    socket.polled:cancel()
    socket.polled = nil
  end
end

---Ends what `select` has begun in vain, which would keep the socket from being collected.
---@param socket evloop.socket.Object
function object.stop_polling(socket)
  cancel_poll(socket)
  if socket.reading and socket.reading:cancel() then
    socket.reading = nil
  elseif socket.reading then
    calls.keep(socket.reading)
  end
end

---@param socket evloop.socket.Object
function object.release(socket)
  cancel_poll(socket)
  if socket.bare then
    socket.bare:close()
  end
  socket.closed, socket.bare, socket.fd = true, nil, -1
  socket.foreign, socket.failure = nil, nil
end

---The open socket that a value is, or whose descriptor it has.
---@param value any
---@param fd integer
---@return evloop.socket.Object?
function object.behind(value, fd)
  local socket = classes[getmetatable(value)] and value or by_descriptor[fd]
  return socket and socket.fd == fd and socket or nil
end

return object
