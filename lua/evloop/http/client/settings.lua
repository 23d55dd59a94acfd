-- The options of a client or of a request: checking them, and laying them over the defaults. The
-- checks raise only the problem. `options.pass_on` adds the function and the caller's line.

local core = require "evloop.core"
local http_core = require "evloop.http_core"
local layers = require "evloop.internal.tls_layers"
local options = require "evloop.internal.options"
local pool = require "evloop.http.client.pool"
local proxy = require "evloop.http.client.proxy"

core.internal_code()

local copy, demand = options.copy, options.demand

---@class evloop.HttpClientOptions
---@field headers? evloop.HttpHeaders names are in any letter case
---@field tls? evloop.TlsOptions a client's, but for `alpn`
---@field proxy? string|false a proxy's URL, or `false` for none; the default is the environment's
---@field timeout? number the most milliseconds without progress; the default is 30,000
---@field redirects? integer how many to follow; the default is 10, and with 0 one is a result
---@field max_body? integer of the decoded body; the default is 64 MiB, or none for a stream
---@field stream? boolean makes the response's body a stream

---The lines of a request's headers, and what the client must know of them.
---@class evloop.HttpFields
---@field text string
---@field text_with_gzip string with the line that asks for gzip, where that is the client's choice
---@field length? integer
---@field host boolean
---@field authorization boolean
---@field close boolean

---The options in force.
---@class evloop.HttpSettings: evloop.HttpClientOptions
---@field timeout number
---@field redirects integer
---@field fields evloop.HttpFields
---@field scope string stands for `tls` and `proxy`
---@field environment evloop.ProxyEnvironment
---@field known evloop.HttpDestinations
---@field pool evloop.HttpPool
---@field upgrade? boolean

local TYPES = {
  headers = "table",
  tls = "table",
  proxy = "string|boolean",
  timeout = "number",
  redirects = "number",
  max_body = "number",
  stream = "boolean",
}

---@param headers? table
---@param upgrade? boolean
---@return evloop.HttpFields
local function format_fields(headers, upgrade)
  local ok, result = pcall(http_core.format_fields, headers, upgrade)
  return demand(ok and result or nil, result)
end

---@param value number
---@param name string
---@return integer
local function count_of(value, name)
  core.check_range(value, ("option '%s'"):format(name), 0, math.maxinteger)
  return math.tointeger(value) or math.maxinteger
end

---@param settings evloop.HttpSettings
---@return string
local function scope_of(settings)
  local parts = {}
  for name, value in pairs(settings.tls or {}) do
    parts[#parts + 1] = ("%s=%q,"):format(name, value)
  end
  if settings.proxy ~= nil then
    parts[#parts + 1] = ("proxy=%q,"):format(settings.proxy)
  end
  table.sort(parts)
  return table.concat(parts)
end

---@param defaults? table
---@param given table
---@return table
local function merge_headers(defaults, given)
  local merged, names = copy(given), {}
  for name in pairs(given) do
    names[tostring(name):lower()] = true
  end
  for name, value in pairs(defaults or {}) do
    if not names[name:lower()] then
      merged[name] = value
    end
  end
  return merged
end

---Gives `defaults` itself if `given` changes nothing but headers.
---@param defaults evloop.HttpSettings
---@param given evloop.HttpClientOptions
---@return evloop.HttpSettings
local function override(defaults, given)
  local timeout, redirects, max_body = given.timeout, given.redirects, given.max_body
  local changes_scope = given.tls or given.proxy ~= nil
  if not (timeout or redirects or max_body or changes_scope) and given.stream == nil then
    return defaults
  end
  local settings = copy(defaults)
  if timeout then
    demand(timeout > 0, "option 'timeout' must be a positive number of milliseconds")
    settings.timeout = timeout
  end
  if redirects then
    settings.redirects = count_of(redirects, "redirects")
  end
  if max_body then
    settings.max_body = count_of(max_body, "max_body")
  end
  if given.stream ~= nil then
    settings.stream = given.stream
  end
  if given.tls then
    core.check_options(given.tls, layers.COMMON_TYPES)
    settings.tls = copy(given.tls, copy(defaults.tls or {}))
  end
  if given.proxy ~= nil then
    demand(given.proxy ~= true, "option 'proxy' must be a URL or false")
    settings.proxy = given.proxy
    if given.proxy then
      demand(proxy.parse(given.proxy, "option 'proxy'"))
    end
  end
  settings.scope = changes_scope and scope_of(settings) or settings.scope
  return settings
end

---@param given evloop.HttpClientOptions
---@param upgrade? boolean
---@return evloop.HttpSettings
local function new(given, upgrade)
  core.check_options(given, TYPES)
  return override({
    timeout = 30000,
    redirects = upgrade and 0 or 10,
    headers = given.headers and copy(given.headers),
    fields = format_fields(given.headers, upgrade),
    scope = "",
    environment = proxy.read_environment(),
    known = { scopes = {}, gets = {}, count = 0 },
    pool = pool.new(),
    upgrade = upgrade,
  }, given)
end

---@param settings evloop.HttpSettings
---@return evloop.HttpSettings
local function without_identity(settings)
  if settings.tls then
    local rest = copy(settings.tls)
    rest.certificate, rest.key, rest.password, rest.host = nil, nil, nil, nil
    settings = copy(settings)
    settings.tls = rest
    settings.scope = scope_of(settings)
  end
  return settings
end

return {
  TYPES = TYPES,
  format_fields = format_fields,
  merge_headers = merge_headers,
  new = new,
  override = override,
  without_identity = without_identity,
}
