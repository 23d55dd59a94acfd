-- LuaSec's `ssl`, over evloop.tls.

local calls = require "evloop.internal.socket.calls"
local copy = require("evloop.internal.options").copy
local core = require "evloop.core"
local object = require "evloop.internal.socket.object"
local options = require "evloop.internal.socket.options"
local parameters = require "evloop.internal.socket.ssl_parameters"
local tcp = require "evloop.internal.socket.tcp"
local transfer = require "evloop.internal.socket.transfer"
local x509 = require "evloop.internal.socket.x509"

core.internal_code()

---@class evloop.socket.Secure: evloop.socket.Connection
---@field settings evloop.TlsSettings
---@field plain? evloop.Stream kept here until the handshake, so that nothing is sent in the clear
local Secure = {}

local class = { __gc = transfer.collect }

local ssl = { _VERSION = "1.2.0" }

---The optional rock is asked for only when it is needed.
---@return table
local function layers()
  return (require "evloop.internal.tls_layers")
end

local Context = {}

---@param params table
---@return table?, string?
function ssl.newcontext(params)
  if type(params) ~= "table" then
    calls.refuse("newcontext", 1, "table expected, got " .. type(params))
  end
  local settings, err = parameters.translate(params)
  err = err or layers().problem_with(settings) or select(2, layers().context_for(settings))
  if err then
    return nil, err
  end
  return (
    setmetatable(settings --[[@as table]], Context)
  )
end

---@param pem string
---@return evloop.socket.Certificate?
function ssl.loadcertificate(pem)
  return x509(layers().core.parse_certificate(calls.check_string("loadcertificate", 1, pem)))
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

---@param stream evloop.Stream
---@param settings evloop.TlsSettings
---@return evloop.Promise?, string?
local function begin_handshake(stream, settings)
  local err = core.layer_misfit(stream) or layers().problem_with_host(settings)
  if err then
    return nil, err
  end
  local layer, reason = layers().new(settings)
  return layer and layers().shake_hands(stream, layer, settings.host), reason
end

---@return boolean, string?
function Secure:dohandshake()
  if self.plain then
    local opening, err = calls.try(begin_handshake, self.plain, self.settings)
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

---Only the certificates change with the name, so a context that asks for more is refused.
---@param settings evloop.TlsSettings
---@param name any
---@param context any
---@return string? problem
local function problem_with_name(settings, name, context)
  if type(name) ~= "string" or name:find "%c" or getmetatable(context) ~= Context then
    return "a table of contexts by name expected"
  end
  local differs = context.alpn
    and table.concat(context.alpn, "\0") ~= table.concat(settings.alpn or {}, "\0")
    and "alpn"
  for _, field in ipairs(layers().SHARED) do
    local value = context[field]
    differs = differs or value ~= nil and value ~= (settings[field] or false) and field
  end
  return differs and ("the context for %s differs from the socket's in '%s'"):format(name, differs)
    or nil
end

---A client gives the name that it sends, and that the server's certificate must have. A server
---gives a context for each name.
---@param names string|table<string, table>
---@param strict? boolean refuses a client that asks for another name
---@return true
function Secure:sni(names, strict)
  local settings = self.settings
  if not (self.plain or self.closed) then
    calls.refuse("sni", 1, "the handshake has begun")
  elseif not settings.server then
    settings.host = calls.check_string("sni", 1, names)
    return true
  elseif type(names) ~= "table" then
    calls.refuse("sni", 1, "table expected, got " .. type(names))
  end
  local identities = {}
  for name, context in
    pairs(names --[[@as table]])
  do
    local problem = problem_with_name(settings, name, context)
    if problem then
      calls.refuse("sni", 1, problem)
    end
    identities[name:lower()] = context.identities
  end
  settings.names, settings.strict = identities, strict and true
  return true
end

---@param position? integer in the peer's chain, from 1
---@return evloop.socket.Certificate?, string?
function Secure:getpeercertificate(position)
  position = math.tointeger(calls.check_number("getpeercertificate", 1, position or 1))
  if not self.stream then
    return nil, "closed"
  elseif not position or position < 1 then
    return nil, "invalid certificate index"
  end
  return x509(layers().core.peer_certificate(self.stream, position))
end

---@return evloop.socket.Certificate[]?, string?
function Secure:getpeerchain()
  if not self.stream then
    return nil, "closed"
  end
  local chain = {}
  repeat
    local certificate = self:getpeercertificate(#chain + 1)
    chain[#chain + 1] = certificate
  until not certificate
  return chain
end

for method, of_peer in pairs { getfinished = false, getpeerfinished = true } do
  Secure[method] = function(socket)
    local message = socket.stream and layers().core.finished(socket.stream, of_peer)
    if not message then
      return nil, "closed"
    end
    return message
  end
end

---@param label string
---@param size integer
---@param context? string
---@return string?, string?
function Secure:exportkeyingmaterial(label, size, context)
  local name = "exportkeyingmaterial"
  label = calls.check_string(name, 1, label)
  local count = math.tointeger(calls.check_number(name, 2, size))
  context = context and calls.check_string(name, 3, context) or nil
  if not count or count < 1 or count > 65535 then
    calls.refuse(name, 2, "a size of 1 to 65535 expected")
  elseif not self.stream then
    return nil, "closed"
  end
  local material = layers().core.keying_material(self.stream, label, count, context)
  if not material then
    return nil, "error exporting keying material"
  end
  return material
end

---@param field? string
---@return any
function Secure:info(field)
  local info = self.stream and layers().core.info(self.stream)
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
  local err = layers().core.verify_error(self.stream)
  if err then
    return false, err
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
