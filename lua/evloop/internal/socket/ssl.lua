-- LuaSec's `ssl`, over evloop.tls.

local calls = require "evloop.internal.socket.calls"
local copy = require("evloop.internal.options").copy
local core = require "evloop.core"
local object = require "evloop.internal.socket.object"
local options = require "evloop.internal.socket.options"
local tcp = require "evloop.internal.socket.tcp"
local transfer = require "evloop.internal.socket.transfer"

core.internal_code()

---@class evloop.socket.Secure: evloop.socket.Connection
---@field settings table the options for evloop.tls
---@field plain? evloop.Stream kept here until the handshake, so that nothing is sent in the clear
local Secure = {}

local class = {}

local ssl = { _VERSION = "1.2.0" }

---The optional rock is asked for only when it is needed.
---@return table
local function tls()
  return (require "evloop.tls")
end

---@param params table
---@return boolean?, string?
local function verifies(params)
  local verify = params.verify
  if verify == nil then
    return params.mode == "client"
  end
  local wanted = false
  for _, flag in ipairs(type(verify) == "table" and verify or { verify }) do
    if flag == "peer" or flag == "fail_if_no_peer_cert" or flag == "client_once" then
      wanted = true
    elseif flag ~= "none" then
      return nil, ("invalid verify option (%s)"):format(flag)
    end
  end
  return wanted
end

local Context = {}

---@param params table
---@return table?, string?
function ssl.newcontext(params)
  if type(params) ~= "table" then
    calls.refuse("newcontext", 1, "table expected, got " .. type(params))
  elseif params.mode ~= "client" and params.mode ~= "server" then
    return nil, ("invalid mode (%s)"):format(params.mode)
  end
  local verify, err = verifies(params)
  if verify == nil then
    return nil, err
  end
  local listed = params.certificates or {}
  local identity = type(listed) == "table" and (listed[1] or params)
  if type(identity) ~= "table" then
    return nil, "invalid certificates (a list of tables expected)"
  end
  local password = identity.key and identity.password
  local context = {
    server = params.mode == "server",
    verify = verify,
    ca_file = params.cafile,
    ca_path = params.capath,
    certificate = identity.certificate,
    key = identity.key,
    password = type(password) == "function" and password() or password,
    alpn = type(params.alpn) == "string" and { params.alpn } or params.alpn,
  }
  setmetatable(context, Context)
  return context
end

---Takes the connection from the socket. Plain text that has not been received is dropped.
---@param socket evloop.socket.Tcp
---@param params table parameters or a context
---@return evloop.socket.Secure?, string?
function ssl.wrap(socket, params)
  if not tcp.is_socket(socket) then
    calls.refuse("wrap", 1, "a socket of evloop.socket expected")
  elseif type(params) ~= "table" then
    calls.refuse("wrap", 2, "table expected, got " .. type(params))
  end
  ---@type table?, string?
  local context, err = params, nil
  if getmetatable(params) ~= Context then
    context, err = ssl.newcontext(params)
  end
  if context and socket.opening then
    getmetatable(socket).writable(socket)
  end
  if not (context and socket.stream) then
    return nil, err or "closed"
  end
  local settings = copy(context, { host = not context.server and socket.host or nil })
  local secure = { kind = "ssl", role = "client", family = socket.family, fd = socket.fd }
  secure.plain, secure.settings = socket.stream, settings
  if socket.reading then
    socket.reading:cancel()
  end
  socket.stream, socket.buffer, socket.position = nil, "", 1
  socket:close()
  return (transfer.new(secure, class))
end

---@param socket evloop.socket.Secure
---@param at_once? boolean
function class.release(socket, at_once)
  socket.stream, socket.plain = socket.stream or socket.plain, nil
  transfer.release(socket, at_once)
end

---@param socket evloop.socket.Secure
---@param deadline? number
---@return boolean, string?
function class.finish_opening(socket, deadline)
  local opening = socket.opening --[[@as evloop.Promise]]
  local ok, result = calls.wait(socket, opening, deadline)
  if socket.closed then
    return false, "closed"
  elseif ok then
    socket.stream, socket.opening = result, nil
    return true
  elseif opening:state() == "rejected" then
    socket:close()
  end
  return false, result
end

---@return boolean, string?
function Secure:dohandshake()
  if self.plain then
    local opening, err = calls.try(tls().wrap, self.plain, self.settings)
    if not opening then
      self:close()
      return false, err
    end
    self.opening, self.plain = calls.keep(opening), nil
  end
  if self.opening then
    local ok, err = class.finish_opening(self, calls.deadline(self))
    if not ok then
      return false, err == "timeout" and "wantread" or err
    end
  elseif self.closed then
    return false, "closed"
  end
  return true
end

---@param pattern? string|number
---@param prefix? string
---@return string?, string?, string?
function Secure:receive(pattern, prefix)
  local data, err, partial = transfer.methods.receive(self, pattern, prefix)
  return data, err == "timeout" and "wantread" or self.plain and "closed" or err, partial
end

---@param data string
---@param first? integer
---@param last? integer
---@return integer?, string?, integer?
function Secure:send(data, first, last)
  local sent, err, partial = transfer.methods.send(self, data, first, last)
  return sent, err == "timeout" and "wantwrite" or err, partial
end

---@return string
function Secure:want()
  return self.opening and "read" or transfer.writable(self) ~= true and "write" or "nothing"
end

---@param host string the name that is sent to the server, and that its certificate must have
function Secure:sni(host)
  self.settings.host = calls.check_string("sni", 1, host)
end

---@param field? string
---@return any
function Secure:info(field)
  local info = self.stream and tls().info(self.stream)
  if info and field then
    return info[field]
  end
  return info
end

---@return string?
function Secure:getalpn()
  return self:info "alpn"
end

---@return string?
function Secure:getsniname()
  return self:info "server_name"
end

---@return boolean, string?
function Secure:getpeerverification()
  if not (self.stream and self.settings.verify) then
    return false, self.stream and "not verified" or "closed"
  end
  return true
end

for way, ask in pairs { readable = transfer.readable, writable = transfer.writable } do
  ---@param socket evloop.socket.Secure
  ---@return true|evloop.Promise
  class[way] = function(socket)
    return socket.opening or not socket.stream or ask(socket)
  end
end

object.class(class, transfer.methods, options, Secure)

return ssl
