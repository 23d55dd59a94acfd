local core = require "evloop.core"
local net = require "evloop.net"
local options = require "evloop.internal.options"

core.internal_code()

local found, tls_core = pcall(require, "evloop.tls_core")
if not found then
  local missing = tostring(tls_core):find("module 'evloop.tls_core' not found", 1, true)
  local advice = "evloop.tls needs the rock evloop-tls, which is built on OpenSSL 3 (Debian's "
    .. "libssl-dev): run `luarocks make rockspec/evloop-tls-scm-1.rockspec` or `make install-tls`"
  error(missing and advice or tls_core, 0)
end

local MOST_CONTEXTS = 256

---@class evloop.TlsOptions
---@field server? boolean takes the server's part
---@field host? string the name or IP address that the server's certificate must have; sent as SNI
---@field verify? boolean the default is true for a client; a server then demands a certificate
---@field ca_file? string a PEM file of the authorities to trust in place of the system's
---@field ca_path? string a folder of them, as `openssl rehash` leaves it
---@field certificate? string a PEM file: this end's certificate, then its chain
---@field key? string a PEM file; the default is the certificate's
---@field password? string of the key
---@field alpn? string[] application protocols, the preferred one first

---@class evloop.TlsInfo
---@field protocol string such as `"TLSv1.3"`
---@field cipher string
---@field alpn? string
---@field server_name? string that the client asked for
---@field peer_subject? string of the peer's certificate, such as `"CN=example.org"`

local TYPES = {
  server = "boolean",
  host = "string",
  verify = "boolean",
  ca_file = "string",
  ca_path = "string",
  certificate = "string",
  key = "string",
  password = "string",
  alpn = "table",
}

---TLS over a socket stream.
---@class evloop.tls
local tls = {}

---@param given evloop.TlsOptions
---@return boolean
local function verifies(given)
  return given.verify or (given.verify == nil and not given.server)
end

---@param protocols string[]
---@return boolean
local function is_protocol_list(protocols)
  for index, name in pairs(protocols) do
    local listed = math.type(index) == "integer" and index >= 1 and index <= #protocols
    if not listed or type(name) ~= "string" or #name < 1 or #name > 255 then
      return false
    end
  end
  return true
end

---@param given evloop.TlsOptions
---@param host? string
---@return string? problem
local function problem_with(given, host)
  for name, value in pairs(given) do
    if
      type(value) == "string" and (value:find("\0", 1, true) or value == "" and name ~= "password")
    then
      return ("option '%s' is empty or has a zero byte"):format(name)
    end
  end
  -- OpenSSL checks no name if it is empty, and takes a leading dot for any subdomain.
  if host and not host:find "^[^.%%%c][^%c]*$" then
    return "the host is not a name or an address"
  elseif given.alpn and not is_protocol_list(given.alpn) then
    return "option 'alpn' must be a list of names of 1 to 255 bytes"
  elseif not given.certificate and (given.server or given.key) then
    return "option 'certificate' is missing"
  elseif verifies(given) and given.server and not (given.ca_file or given.ca_path) then
    return "a server that verifies needs option 'ca_file' or 'ca_path'"
  elseif verifies(given) and not given.server and not host then
    return "a client that verifies needs option 'host'"
  end
end

-- A context is kept for each set of options, until one of its files changes.
local contexts, context_count = {}, 0

---@param path? string
---@return string
local function stamp(path)
  return path and core.file_stamp(path) or ""
end

---@param given evloop.TlsOptions
---@return userdata? context
---@return string? problem
local function context_for(given)
  local server, verify = given.server, verifies(given)
  local ca_file, ca_path = given.ca_file, given.ca_path
  local certificate, key, password = given.certificate, given.key, given.password
  local name = table.concat({
    server and "server" or "",
    verify and "verify" or "",
    ca_file or "",
    ca_path or "",
    certificate or "",
    key or "",
    password or "",
  }, "\0")
  local stamps = stamp(ca_file) .. stamp(ca_path) .. stamp(certificate) .. stamp(key)
  local kept = contexts[name]
  if kept and kept.stamps == stamps then
    return kept.context
  end
  local context, problem =
    tls_core.new_context(server, verify, ca_file, ca_path, certificate, key, password)
  if not context then
    return nil, problem
  end
  if not kept then
    if context_count == MOST_CONTEXTS then
      contexts[next(contexts)] = nil
    else
      context_count = context_count + 1
    end
  end
  contexts[name] = { context = context, stamps = stamps }
  return context
end

---@param given evloop.TlsOptions
---@param host? string
---@return userdata? layer
---@return string? problem
local function new_layer(given, host)
  local context, problem = context_for(given)
  if not context then
    return nil, problem
  end
  local protocols = ""
  for _, name in ipairs(given.alpn or {}) do
    protocols = protocols .. string.pack("s1", name)
  end
  -- A certificate has neither a name's last dot nor an address's zone.
  return tls_core.new_layer(context, host and host:match "^(.-)%.?%f[%%\0]", protocols)
end

---@param problem? string
---@return evloop.Promise
local function failure(problem)
  local promise = core.promise()
  promise:reject(core.error("tls", problem))
  return promise
end

---@param stream evloop.Stream
---@param layer userdata
---@param host? string
---@return evloop.Promise
local function shake_hands(stream, layer, host)
  return core.add_layer(stream, layer, "cannot start TLS" .. (host and " with " .. host or ""))
end

---Starts TLS on a socket stream, and gives a promise of that same stream. What was written before
---the call is sent as it is. If the promise is rejected or cancelled, the stream is closed.
---@param stream evloop.Stream
---@param given evloop.TlsOptions
---@return evloop.Promise
function tls.wrap(stream, given)
  options.check("wrap", given, TYPES)
  local problem = core.layer_misfit(stream) or problem_with(given, given.host)
  options.refuse("wrap", problem, problem or "")
  local layer, reason = new_layer(given, given.host)
  if not layer then
    stream:abort()
    return failure(reason)
  end
  return shake_hands(stream, layer, given.host)
end

---@param host string
---@param port integer
---@param layer userdata
---@param name string
---@return evloop.Stream
local function connect(host, port, layer, name)
  local stream = core.await(net.connect(host, port))
  local ok, result = pcall(core.await, shake_hands(stream, layer, name))
  if not ok then
    stream:abort()
    error(result, 0)
  end
  return stream
end

---A promise of a TLS stream to a server, whose certificate and name have been verified.
---@param host string
---@param port integer
---@param given? evloop.TlsOptions
---@return evloop.Promise
function tls.connect(host, port, given)
  given = given or {}
  options.refuse("connect", type(host) ~= "string", "host expected, got " .. type(host))
  options.check_port("connect", port, 1)
  options.check("connect", given, TYPES)
  local name = given.host or host
  local problem = problem_with(given, name)
  options.refuse("connect", problem, problem or "")
  local layer, reason = new_layer(given, name)
  local task = layer and core.spawn_for_caller(connect, host, port, layer, name) or failure(reason)
  return task
end

---What the two ends have agreed on, or `nil` unless the stream is open and has TLS.
---@type fun(stream: evloop.Stream): evloop.TlsInfo?
tls.info = tls_core.info

return tls
