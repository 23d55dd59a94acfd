local core = require "evloop.core"
local layers = require "evloop.internal.tls_layers"
local net = require "evloop.net"
local options = require "evloop.internal.options"

core.internal_code()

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
---@param host? string
---@return evloop.TlsSettings
local function settings_of(given, host)
  local identity = { certificate = given.certificate, key = given.key, password = given.password }
  return {
    server = given.server,
    host = host,
    verify = given.verify or (given.verify == nil and not given.server),
    ca_file = given.ca_file,
    ca_path = given.ca_path,
    identities = { next(identity) and identity or nil },
    alpn = given.alpn,
  }
end

---@param given evloop.TlsOptions
---@param settings evloop.TlsSettings
---@return string? problem
local function problem_with(given, settings)
  if given.server and given.host then
    return "a server checks no name, so it takes no option 'host'"
  elseif given.server and given.verify == nil and (given.ca_file or given.ca_path) then
    return "a server with option 'ca_file' or 'ca_path' needs option 'verify'"
  end
  return layers.problem_with_host(settings) or layers.problem_with(settings)
end

---@param problem? string
---@return evloop.Promise
local function failure(problem)
  local promise = core.promise()
  promise:reject(core.error("tls", problem))
  return promise
end

---Starts TLS on a socket stream, and gives a promise of that same stream. What was written before
---the call is sent as it is. If the promise is rejected or cancelled, the stream is closed.
---@param stream evloop.Stream
---@param given evloop.TlsOptions
---@return evloop.Promise
function tls.wrap(stream, given)
  options.check("wrap", given, TYPES)
  local settings = settings_of(given, given.host)
  local problem = core.layer_misfit(stream) or problem_with(given, settings)
  options.refuse("wrap", problem, problem or "")
  local layer, reason = layers.new(settings)
  if not layer then
    stream:abort()
    return failure(reason)
  end
  return layers.shake_hands(stream, layer, given.host)
end

---@param host string
---@param port integer
---@param layer userdata
---@param name string
---@return evloop.Stream
local function connect(host, port, layer, name)
  local stream = core.await(net.connect(host, port))
  local ok, result = pcall(core.await, layers.shake_hands(stream, layer, name))
  if not ok then
    stream:abort()
    error(result, 0)
  end
  return stream
end

---A promise of a TLS stream to a server, whose certificate and name have been verified.
---@param host string
---@param port integer|string
---@param given? evloop.TlsOptions
---@return evloop.Promise
function tls.connect(host, port, given)
  given = given or {}
  options.refuse("connect", type(host) ~= "string", "host expected, got " .. type(host))
  host, port = options.endpoint(host, port)
  options.check_port("connect", port, 1)
  options.check("connect", given, TYPES)
  local name = given.host or host
  local settings = settings_of(given, name)
  local problem = problem_with(given, settings)
  options.refuse("connect", problem, problem or "")
  local layer, reason = layers.new(settings)
  local task = layer and core.spawn_for_caller(connect, host, port, layer, name) or failure(reason)
  return task
end

---What the two ends have agreed on, or `nil` unless the stream is open and has TLS.
---@type fun(stream: evloop.Stream): evloop.TlsInfo?
tls.info = layers.core.info

return tls
