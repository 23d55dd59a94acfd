-- Turns LuaSec's parameters into settings for a TLS layer. Each is honoured or refused.

local core = require "evloop.core"

core.internal_code()

local parameters = {}

---The types of LuaSec's parameters. One that has none is refused.
parameters.TYPES = {
  alpn = "string|table",
  cafile = "string",
  capath = "string",
  certificate = "string",
  certificates = "table",
  ciphers = "string",
  ciphersuites = "string",
  curve = "string",
  curveslist = "string",
  depth = "number",
  key = "string",
  mode = "string",
  options = "string|table",
  password = "string|function",
  protocol = "string",
  verify = "string|table",
  verifyext = "string|table",
  cadata = "",
  dane = "",
  dhparam = "",
  psk = "",
  psk_hint = "",
}

local TYPES = parameters.TYPES
local IDENTITY = { certificate = TYPES.certificate, key = TYPES.key, password = TYPES.password }
local PROTOCOLS = { any = false, sslv23 = false, tlsv1_2 = 0x0303, tlsv1_3 = 0x0304 }
local VERIFIES = { none = false, peer = true, client_once = true, fail_if_no_peer_cert = true }
local EXTENSIONS =
  { crl_check = true, crl_check_chain = true, lsec_continue = true, lsec_ignore_purpose = true }

---As in LuaSec, `false` stands for a parameter that is left out.
---@param given table
---@param types table<string, string>
---@return string? problem
local function problem_with_types(given, types)
  for name, value in pairs(given) do
    if value and (types[name] or "") == "" then
      return ("unsupported parameter (%s)"):format(name)
    elseif value and not types[name]:find(type(value), 1, true) then
      return ("invalid %s (%s expected, got %s)"):format(name, types[name], type(value))
    end
  end
end

---@param value any one flag, a list of them, or none
---@return table
local function list_of(value)
  return type(value) == "table" and value or { value or nil }
end

---@param params table
---@param settings table
---@return string? problem
local function add_flags(params, settings)
  for _, flag in pairs(list_of(params.verify)) do
    if VERIFIES[flag] == nil then
      return ("invalid verify option (%s)"):format(flag)
    end
    settings.verify = settings.verify or VERIFIES[flag]
  end
  for _, flag in pairs(list_of(params.verifyext)) do
    if not EXTENSIONS[flag] then
      return ("invalid verify option (%s)"):format(flag)
    end
    settings[flag] = true
  end
  for _, flag in pairs(list_of(params.options)) do
    local bits = require("evloop.internal.tls_layers").core.option_bits(tostring(flag))
    if not bits then
      return ("invalid option (%s)"):format(flag)
    end
    settings.options = (settings.options or 0) | bits
  end
end

---@param params table
---@param settings table
---@return string? problem
local function add_identities(params, settings)
  if params.certificates and (params.certificate or params.key) then
    return "invalid certificates (given beside certificate or key)"
  end
  local own = { certificate = params.certificate, key = params.key, password = params.password }
  for _, given in pairs(params.certificates or { own }) do
    if type(given) ~= "table" then
      return "invalid certificates (a list of tables expected)"
    end
    local problem = problem_with_types(given, IDENTITY)
    if problem then
      return problem
    elseif given.certificate or given.key then
      local password = type(given.password) == "function" and given.password() or given.password
      table.insert(settings.identities, {
        certificate = given.certificate,
        key = given.key or nil,
        password = type(password) == "string" and password or nil,
      })
    end
  end
end

---@param params table
---@return string? problem
local function problem_with_values(params)
  local depth = params.depth
  if params.mode ~= "client" and params.mode ~= "server" then
    return ("invalid mode (%s)"):format(params.mode)
  elseif PROTOCOLS[params.protocol or "any"] == nil then
    return ("invalid protocol (%s)"):format(params.protocol)
  elseif depth and not (math.tointeger(depth) and depth >= 0 and depth < 1 << 30) then
    return ("invalid depth (%s)"):format(depth)
  end
end

---@param params table
---@return evloop.TlsSettings? settings
---@return string? problem
function parameters.translate(params)
  local problem = problem_with_types(params, TYPES) or problem_with_values(params)
  if problem then
    return nil, problem
  end
  local settings = {
    server = params.mode == "server",
    ca_file = params.cafile or nil,
    ca_path = params.capath or nil,
    identities = {},
    alpn = params.alpn and list_of(params.alpn) or nil,
    protocol = PROTOCOLS[params.protocol] or nil,
    ciphers = params.ciphers or nil,
    ciphersuites = params.ciphersuites or nil,
    curves = params.curveslist or params.curve or nil,
    depth = params.depth and math.tointeger(params.depth) or nil,
  }
  problem = add_flags(params, settings) or add_identities(params, settings)
  if settings.verify == nil and not settings.server then
    settings.verify = true
  end
  if not (problem or settings.verify) and (settings.crl_check or settings.crl_check_chain) then
    problem = "invalid verifyext (revocation is checked only with verify = 'peer')"
  end
  return not problem and settings or nil, problem
end

return parameters
