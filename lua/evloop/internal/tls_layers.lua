-- Makes the TLS layers of evloop.tls and of LuaSec's `ssl`, and keeps their contexts.

local copy = require("evloop.internal.options").copy
local core = require "evloop.core"

core.internal_code()

local found, tls_core = pcall(require, "evloop.tls_core")
if not found then
  local missing = tostring(tls_core):find("module 'evloop.tls_core' not found", 1, true)
  local advice = "evloop.tls needs the rock evloop-tls, which is built on OpenSSL 3 (Debian's "
    .. "libssl-dev): run `luarocks make rockspec/evloop-tls-scm-1.rockspec` or `make install-tls`"
  error(missing and advice or tls_core, 0)
end

local MAX_CONTEXTS = 256

---@class evloop.TlsIdentity
---@field certificate string
---@field key? string
---@field password? string

---@class evloop.TlsSettings
---@field server? boolean
---@field host? string
---@field verify? boolean
---@field ca_file? string
---@field ca_path? string
---@field identities evloop.TlsIdentity[]
---@field alpn? string[]
---@field names? table<string, evloop.TlsIdentity[]> a server's identities, by name in lower case
---@field strict? boolean refuses a client that asks for another name
---@field protocol? integer the only version, as on the wire
---@field min_protocol? integer
---@field resume? boolean
---@field crl_file? string
---@field options? integer OpenSSL's bits
---@field ciphers? string
---@field ciphersuites? string
---@field curves? string
---@field depth? integer
---@field crl_check? boolean
---@field crl_check_chain? boolean
---@field lsec_continue? boolean goes on if verification fails
---@field lsec_ignore_purpose? boolean takes a server's certificate from a client

local layers = { core = tls_core }

---The types of the options that evloop.tls and the HTTP client both take.
layers.COMMON_TYPES = {
  host = "string",
  verify = "boolean",
  ca_file = "string",
  ca_path = "string",
  certificate = "string",
  key = "string",
  password = "string",
  min_version = "string",
  ciphers = "string",
  crl_file = "string",
  resume = "boolean",
}

---The settings that make a context, apart from its identities.
layers.SHARED = {
  "server",
  "verify",
  "ca_file",
  "ca_path",
  "crl_file",
  "resume",
  "protocol",
  "min_protocol",
  "options",
  "ciphers",
  "ciphersuites",
  "curves",
  "depth",
  "crl_check",
  "crl_check_chain",
  "lsec_continue",
  "lsec_ignore_purpose",
}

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

---@param fields table
---@return string? problem
local function problem_with_strings(fields)
  for name, value in pairs(fields) do
    local may_be_empty = name == "password" or name == "ciphersuites"
    if
      type(value) == "string" and (value:find("\0", 1, true) or value == "" and not may_be_empty)
    then
      return ("option '%s' is empty or has a zero byte"):format(name)
    end
  end
end

local MISSING = "option 'certificate' is missing"

---@param identity evloop.TlsIdentity
---@return string? problem
function layers.problem_with_identity(identity)
  return problem_with_strings(identity) or not identity.certificate and MISSING or nil
end

---@param settings evloop.TlsSettings
---@return string? problem
function layers.problem_with(settings)
  for _, identity in ipairs(settings.identities) do
    local problem = layers.problem_with_identity(identity)
    if problem then
      return problem
    end
  end
  if settings.alpn and not is_protocol_list(settings.alpn) then
    return "option 'alpn' must be a list of names of 1 to 255 bytes"
  elseif settings.server and not (settings.identities[1] or next(settings.names or {})) then
    return MISSING
  elseif settings.verify and settings.server and not (settings.ca_file or settings.ca_path) then
    return "a server that verifies needs option 'ca_file' or 'ca_path'"
  end
  return problem_with_strings(settings)
end

---@param settings evloop.TlsSettings
---@return string? problem
function layers.problem_with_host(settings)
  -- OpenSSL checks no name if it is empty, and takes a leading dot for any subdomain.
  if settings.host and not settings.host:find "^[^.%%%c][^%c]*$" then
    return "the host is not a name or an address"
  elseif settings.verify and not settings.server and not settings.host then
    return "a client that verifies needs option 'host'"
  end
end

---@param path? string
---@return string
local function stamp(path)
  return path and core.file_stamp(path) or ""
end

---@param settings evloop.TlsSettings
---@return userdata? context
---@return string? problem
local function new_context(settings)
  -- OpenSSL looks at the folder only when it needs a certificate.
  if settings.verify and settings.ca_path and stamp(settings.ca_path .. "/.") == "" then
    return nil, ("cannot use the CA folder %s: it is missing or closed"):format(settings.ca_path)
  end
  local context, problem = tls_core.new_context(settings)
  for _, identity in ipairs(settings.identities) do
    if not problem then
      problem = select(
        2,
        tls_core.add_identity(context, identity.certificate, identity.key, identity.password)
      )
    end
  end
  return not problem and context or nil, problem
end

local contexts, context_count = {}, 0

---A context is kept for each set of settings, until one of its files changes.
---@param settings evloop.TlsSettings
---@return userdata? context
---@return string? problem
function layers.context_for(settings)
  local parts, stamps =
    {}, stamp(settings.ca_file) .. stamp(settings.ca_path) .. stamp(settings.crl_file)
  for index, field in ipairs(layers.SHARED) do
    parts[index] = settings[field] and "=" .. tostring(settings[field]) or ""
  end
  for _, identity in ipairs(settings.identities) do
    parts[#parts + 1] =
      table.concat({ identity.certificate, identity.key or "", identity.password or "" }, "\0")
    stamps = stamps .. stamp(identity.certificate) .. stamp(identity.key)
  end
  local name = table.concat(parts, "\0")
  local kept = contexts[name]
  if kept and kept.stamps == stamps then
    return kept.context
  end
  local context, problem = new_context(settings)
  if not context then
    return nil, problem
  end
  if not kept then
    if context_count == MAX_CONTEXTS then
      contexts[next(contexts)] = nil
    else
      context_count = context_count + 1
    end
  end
  contexts[name] = { context = context, stamps = stamps }
  return context
end

---@param layer userdata
---@param settings evloop.TlsSettings
---@return userdata? layer
---@return string? problem
local function add_names(layer, settings)
  for name, identities in pairs(settings.names) do
    local named = copy(settings)
    named.identities = identities
    local context, problem = layers.context_for(named)
    if not context then
      return nil, problem
    end
    tls_core.add_name(layer, name, context)
  end
  if settings.strict then
    tls_core.refuse_other_names(layer)
  end
  return layer
end

---@param settings evloop.TlsSettings
---@return userdata? layer
---@return string? problem
function layers.new(settings)
  local context, problem = layers.context_for(settings)
  if not context then
    return nil, problem
  end
  local protocols = ""
  for _, name in ipairs(settings.alpn or {}) do
    protocols = protocols .. string.pack("s1", name)
  end
  -- A certificate has neither a name's last dot nor an address's zone.
  local host = settings.host and settings.host:match "^(.-)%.?%f[%%\0]"
  local layer, reason = tls_core.new_layer(context, host, protocols)
  if layer and settings.names then
    return add_names(layer, settings)
  end
  return layer, reason
end

---@param stream evloop.Stream
---@param layer userdata
---@param host? string
---@return evloop.Promise
function layers.shake_hands(stream, layer, host)
  local label = "cannot start TLS" .. (host and " with " .. host or "")
  if collectgarbage "isrunning" == nil then -- a finaliser's calls are made later, in their order
    return core.spawn(function()
      return core.await(tls_core.add_layer(stream, layer, label))
    end)
  end
  return tls_core.add_layer(stream, layer, label)
end

return layers
