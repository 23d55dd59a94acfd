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
---@field certificates? table<string, evloop.TlsCertificate> a server's, by host name
---@field min_version? "TLSv1.2"|"TLSv1.3"
---@field ciphers? string OpenSSL's names, with colons between them; TLS 1.3's begin with `TLS_`
---@field crl_file? string a PEM file with a revocation list of each authority in the peer's chain
---@field resume? boolean `false` makes every handshake a full one

---@class evloop.TlsCertificate: evloop.TlsIdentity
---@field certificate string
---@field key? string
---@field password? string

---@class evloop.TlsInfo
---@field protocol string such as `"TLSv1.3"`
---@field cipher string
---@field alpn? string
---@field server_name? string that the client asked for
---@field peer_subject? string of the peer's certificate, such as `"CN=example.org"`
---@field peer_certificate? string as PEM
---@field resumed boolean whether the handshake took up an earlier session

local TYPES =
  options.copy(layers.COMMON_TYPES, { server = "boolean", alpn = "table", certificates = "table" })

local CERTIFICATE_TYPES = { certificate = "string", key = "string", password = "string" }

local VERSIONS = { ["TLSv1.2"] = 0x303, ["TLSv1.3"] = 0x304 }

---TLS over a socket stream.
---@class evloop.tls
local tls = {}

---OpenSSL keeps the ciphers of the two versions in lists of their own.
---@param ciphers? string
---@return string? for_1_2
---@return string? for_1_3
local function split_ciphers(ciphers)
  local older, newer = {}, {}
  for name in (ciphers or ""):gmatch "[^:, ]+" do
    table.insert(name:find "^TLS_" and newer or older, name)
  end
  return older[1] and table.concat(older, ":"), newer[1] and table.concat(newer, ":")
end

---@param given evloop.TlsOptions
---@param host? string
---@return evloop.TlsSettings
local function settings_of(given, host)
  local identity = { certificate = given.certificate, key = given.key, password = given.password }
  local ciphers, ciphersuites = split_ciphers(given.ciphers)
  return {
    server = given.server,
    host = host,
    verify = given.verify or (given.verify == nil and not given.server),
    ca_file = given.ca_file,
    ca_path = given.ca_path,
    identities = { next(identity) and identity or nil },
    alpn = given.alpn,
    min_protocol = VERSIONS[given.min_version],
    ciphers = ciphers,
    ciphersuites = ciphersuites,
    crl_file = given.crl_file,
    crl_check_chain = given.crl_file ~= nil,
    resume = given.resume ~= false,
  }
end

---@param settings evloop.TlsSettings
---@param certificates table<string, evloop.TlsCertificate>
---@return string? problem
local function add_names(settings, certificates)
  settings.names, settings.strict = {}, not settings.identities[1]
  for name, identity in pairs(certificates) do
    if type(name) ~= "string" or not name:find "^%C+$" or type(identity) ~= "table" then
      return "option 'certificates' must have a table for each host name"
    end
    local ok, err = pcall(core.check_options, identity, CERTIFICATE_TYPES)
    local problem = not ok and (tostring(err):match "%((.*)%)$" or tostring(err))
      or layers.problem_with_identity(identity)
    if problem then
      return ("%s, in the certificate for %s"):format(problem, name)
    end
    settings.names[name:lower()] = { identity }
  end
end

---@param given evloop.TlsOptions
---@param settings evloop.TlsSettings
---@return string? problem
local function problem_with(given, settings)
  if given.server and given.host then
    return "a server checks no name, so it takes no option 'host'"
  elseif given.server and given.verify == nil and (given.ca_file or given.ca_path) then
    return "a server with option 'ca_file' or 'ca_path' needs option 'verify'"
  elseif given.certificates and not given.server then
    return "option 'certificates' is for a server"
  elseif given.min_version and not settings.min_protocol then
    return "option 'min_version' must be 'TLSv1.2' or 'TLSv1.3'"
  elseif given.ciphers and not (settings.ciphers or settings.ciphersuites) then
    return "option 'ciphers' names none"
  elseif given.crl_file and not settings.verify then
    return "option 'crl_file' needs option 'verify'"
  end
  return given.certificates and add_names(settings, given.certificates)
    or layers.problem_with_host(settings)
    or layers.problem_with(settings)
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
---@param settings evloop.TlsSettings
---@return evloop.Promise
local function shake_hands(stream, layer, settings)
  if settings.resume and not settings.server then
    local connected, address, port = pcall(stream.peer, stream)
    if connected then
      -- A Unix socket's path takes the place of the port.
      local place = tostring(port or address):gsub("\0", "@")
      layers.core.resume_with(layer, ("%s\n%s"):format(settings.host or port and address, place))
    end
  end
  return layers.shake_hands(stream, layer, settings.host)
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
  return shake_hands(stream, layer, settings)
end

---Raises what `wrap` would raise or reject with for these options alone, so that a server can fail
---at its start.
---@param given evloop.TlsOptions
function tls.check(given)
  options.check("check", given, TYPES)
  local settings = settings_of(given, given.host)
  local problem = problem_with(given, settings)
  options.refuse("check", problem, problem or "")
  local layer, reason = layers.new(settings)
  if not layer then
    error(core.error("tls", reason))
  end
end

---@param host string
---@param port integer
---@param layer userdata
---@param settings evloop.TlsSettings
---@return evloop.Stream
local function connect(host, port, layer, settings)
  local stream = core.await(net.connect(host, port))
  local ok, result = pcall(core.await, shake_hands(stream, layer, settings))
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
  local settings = settings_of(given, given.host or host)
  local problem = problem_with(given, settings)
  options.refuse("connect", problem, problem or "")
  local layer, reason = layers.new(settings)
  local task = layer and core.spawn_for_caller(connect, host, port, layer, settings)
    or failure(reason)
  return task
end

---What the two ends have agreed on, or `nil` unless the stream is open and has TLS.
---@type fun(stream: evloop.Stream): evloop.TlsInfo?
tls.info = layers.core.info

return tls
