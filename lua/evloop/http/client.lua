-- The client's face: its options, the route that they and a URL lead to, and redirects.

local core = require "evloop.core"
local round_trip = require "evloop.http.round_trip"
local form = require "evloop.http.form"
local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"
local pool = require "evloop.http.pool"
local proxy = require "evloop.http.proxy"
local url = require "evloop.http.url"

core.internal_code()

local copy, pass_on, spawn = options.copy, options.pass_on, core.spawn_for_caller
local get, perform, split_url = round_trip.get, round_trip.perform, http_core.split_url

---@class evloop.HttpClientOptions
---@field headers? evloop.HttpHeaders names are in any letter case
---@field tls? evloop.TlsOptions a client's, but for `alpn`
---@field proxy? string|false a proxy's URL, or `false` for none; the default is the environment's
---@field timeout? number the most milliseconds without progress; the default is 30,000
---@field redirects? integer how many to follow; the default is 10, and with 0 one is a result
---@field max_body? integer of the decoded body; the default is 64 MiB, or none for a stream
---@field stream? boolean makes the response's body a stream

---@class evloop.HttpRequestOptions: evloop.HttpClientOptions
---@field url string
---@field method? string the default is GET, or POST if there is a body
---@field query? table<string, evloop.FormValue|evloop.FormValue[]> is added to the URL's
---@field body? evloop.HttpBody

---@class evloop.HttpResponse
---@field status integer
---@field headers table<string, any> by name in lower case; `set-cookie` is a list of strings
---@field body string|evloop.Stream
---@field url string after any redirects, without credentials or a fragment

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
---@field routes evloop.HttpRoutes
---@field pool evloop.HttpPool
---@field upgrade? boolean

---The routes that a client has made, by their scope and then by the start of a URL.
---@class evloop.HttpRoutes
---@field scopes table<string, table<string, evloop.HttpRoute>>
---@field shortcuts table<string, evloop.HttpShortcut> by origin
---@field count integer

---What is the same for every GET of one origin with a client's defaults.
---@class evloop.HttpShortcut
---@field settings evloop.HttpSettings
---@field route evloop.HttpRoute
---@field pool evloop.HttpPool
---@field key string
---@field timeout number
---@field before string the head, up to the target
---@field after string the rest of it
---@field go_on function does what `round_trip.get` leaves undone

---The way to an origin.
---@class evloop.HttpRoute
---@field url evloop.Url
---@field key string is the same only for routes that may share connections
---@field proxy? evloop.Url
---@field tunnel? string the request that opens one
---@field tls? evloop.TlsOptions
---@field before_target string
---@field after_target string
---@field after_target_with_host string

---@class evloop.HttpOutgoing
---@field settings evloop.HttpSettings
---@field route evloop.HttpRoute
---@field url string
---@field target string
---@field method string
---@field fields evloop.HttpFields
---@field body? evloop.HttpBody

---Has its own defaults and connections. It can be closed with `<close>`.
---@class evloop.HttpClient
---@field package settings evloop.HttpSettings
local Client = { __name = "evloop.HttpClient" }
Client.__index = Client

local client = {}

local MAX_ROUTES = 512

local CLIENT_TYPES = {
  headers = "table",
  tls = "table",
  proxy = "string|boolean",
  timeout = "number",
  redirects = "number",
  max_body = "number",
  stream = "boolean",
}

local REQUEST_TYPES = copy(CLIENT_TYPES, {
  url = "string",
  method = "string",
  query = "table",
  body = "string|function|userdata",
})

local TLS_TYPES = {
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

-- Servers know these only in upper case.
local METHODS = {}
for name in ("GET HEAD POST PUT PATCH DELETE OPTIONS TRACE"):gmatch "%u+" do
  METHODS[name] = name
end

local SECURE = { https = true, wss = true }

local FOR_THE_BODY = {
  ["content-digest"] = true,
  ["content-disposition"] = true,
  ["content-encoding"] = true,
  ["content-language"] = true,
  ["content-location"] = true,
  ["content-range"] = true,
  ["content-type"] = true,
  expect = true,
}

-- Any other header may hold a secret. Without its conditions, a request would do something else.
local FOR_ANY_ORIGIN = copy(FOR_THE_BODY, {
  accept = true,
  ["accept-charset"] = true,
  ["accept-encoding"] = true,
  ["accept-language"] = true,
  ["cache-control"] = true,
  connection = true,
  ["if-match"] = true,
  ["if-modified-since"] = true,
  ["if-none-match"] = true,
  ["if-range"] = true,
  ["if-unmodified-since"] = true,
  range = true,
  ["user-agent"] = true,
})

-- The checks raise only the problem. `options.pass_on` adds the function and the caller's line.

---@generic T
---@param value? T
---@param problem? string
---@return T
local function demand(value, problem)
  return value or error(problem, 0)
end

---@param headers? table
---@param upgrade? boolean
---@return evloop.HttpFields
local function format_fields(headers, upgrade)
  local ok, result = pcall(http_core.format_fields, headers, upgrade)
  return demand(ok and result or nil, result)
end

-- Settings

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
  local reroutes = given.tls or given.proxy ~= nil
  if not (timeout or redirects or max_body or reroutes) and given.stream == nil then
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
    core.check_options(given.tls, TLS_TYPES)
    settings.tls = copy(given.tls, copy(defaults.tls or {}))
  end
  if given.proxy ~= nil then
    demand(given.proxy ~= true, "option 'proxy' must be a URL or false")
    settings.proxy = given.proxy
    if given.proxy then
      demand(proxy.parse(given.proxy, "option 'proxy'"))
    end
  end
  settings.scope = reroutes and scope_of(settings) or settings.scope
  return settings
end

---@param given evloop.HttpClientOptions
---@param upgrade? boolean
---@return evloop.HttpSettings
local function new_settings(given, upgrade)
  core.check_options(given, CLIENT_TYPES)
  return override({
    timeout = 30000,
    redirects = upgrade and 0 or 10,
    headers = given.headers and copy(given.headers),
    fields = format_fields(given.headers, upgrade),
    scope = "",
    environment = proxy.read_environment(),
    routes = { scopes = {}, shortcuts = {}, count = 0 },
    pool = pool.new(),
    upgrade = upgrade,
  }, given)
end

-- Routes

---@param settings evloop.HttpSettings
---@param parsed evloop.Url
---@return evloop.Url?
local function proxy_for(settings, parsed)
  local chosen, problem
  if settings.proxy then
    chosen = proxy.parse(settings.proxy, "option 'proxy'")
  elseif settings.proxy == nil then
    chosen, problem = proxy.choose(settings.environment, parsed, SECURE[parsed.scheme])
  end
  demand(not problem, problem)
  return chosen
end

---@param name string
---@param parsed? evloop.Url
---@return string
local function credentials_line(name, parsed)
  local value = parsed and url.basic_credentials(parsed)
  return value and ("%s: %s\r\n"):format(name, value) or ""
end

---@param settings evloop.HttpSettings
---@param parsed evloop.Url
---@return evloop.HttpRoute
local function new_route(settings, parsed)
  demand(settings.upgrade or parsed.scheme:find "^http", "a ws or wss URL is for evloop.websocket")
  local through, secure = proxy_for(settings, parsed), SECURE[parsed.scheme]
  local for_proxy = credentials_line("Proxy-Authorization", through)
  local lines = credentials_line("Authorization", parsed)
  local before_target, tunnel = " ", nil
  if through and (secure or settings.upgrade) then
    local place = parsed.authority:gsub(":%d+$", "") .. ":" .. parsed.port
    tunnel = ("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n"):format(place, place, for_proxy)
  elseif through then
    before_target, lines = " http://" .. parsed.authority, lines .. for_proxy
  end
  return {
    url = parsed,
    key = settings.scope .. parsed.origin,
    proxy = through,
    tunnel = tunnel,
    tls = secure and (settings.tls or {}),
    before_target = before_target,
    after_target = " HTTP/1.1\r\n" .. lines,
    after_target_with_host = (" HTTP/1.1\r\nHost: %s\r\n%s"):format(parsed.authority, lines),
  }
end

---A URL whose start is known and whose rest needs no encoding is not parsed again.
---@param settings evloop.HttpSettings
---@param text string
---@return evloop.HttpRoute route
---@return string target
---@return string canonical
local function locate(settings, text)
  local start, target = split_url(text)
  local routes, scope = settings.routes, settings.scope
  local route = routes.scopes[scope] and routes.scopes[scope][start]
  if route and target then
    return route, target, route.url.origin .. target
  end
  local parsed = demand(url.parse(text))
  if not route then
    route = new_route(settings, parsed)
    if routes.count == MAX_ROUTES then
      routes.scopes, routes.shortcuts, routes.count = {}, {}, 0
    end
    routes.scopes[scope] = routes.scopes[scope] or {}
    routes.scopes[scope][start], routes.count = route, routes.count + 1
  end
  return route, parsed.target, parsed.origin .. parsed.target
end

-- Requests

---@param given evloop.HttpRequestOptions
---@return string
local function method_of(given)
  local method = given.method or given.body and "POST" or "GET"
  local known = METHODS[method] or METHODS[method:upper()]
  if not known then
    demand(not method:find "%c", "the method has a line break or other control byte")
    demand(method:find "^[%w!#$%%&'*+.^_`|~-]+$", ("'%s' is not a valid method"):format(method))
    demand(method:upper() ~= "CONNECT", "CONNECT is the client's own: use option 'proxy'")
  end
  return known or method
end

---@param request evloop.HttpOutgoing
---@param given evloop.HttpRequestOptions
local function add_options(request, given)
  local body, headers, defaults = given.body, given.headers, request.settings.headers
  if headers then
    request.fields = format_fields(defaults and merge_headers(defaults, headers) or headers)
  end
  if type(body) == "userdata" then
    local stream = body --[[@as evloop.Stream]]
    demand(stream.pipe_to, "option 'body' must be a string, a stream or a function")
    -- A proxy passes on the body of each request, and many servers refuse a GET that has one.
    local is_body, ended, count = pcall(http_core.body_state, stream)
    if is_body and ended and count == 0 then
      stream:close()
      body = nil
    end
  end
  request.method = method_of(given)
  request.body = body --[[@as evloop.HttpBody?]]
  local query = given.query and form.encode_form(given.query) or ""
  if query ~= "" then
    local target = request.target
    request.target = target
      .. (target:find "[?&]$" and "" or target:find "%?" and "&" or "?")
      .. query
    request.url = request.route.url.origin .. request.target
  end
end

---@param settings evloop.HttpSettings
---@param route evloop.HttpRoute
---@param target string
---@param canonical string
---@return evloop.HttpOutgoing
local function new_request(settings, route, target, canonical)
  return {
    settings = settings,
    route = route,
    url = canonical,
    target = target,
    method = "GET",
    fields = settings.fields,
  }
end

---@param settings evloop.HttpSettings
---@param given string|evloop.HttpRequestOptions
---@return evloop.HttpOutgoing
local function prepare(settings, given)
  local text = given
  if type(given) ~= "string" then
    demand(type(given) == "table", "URL or table expected, got " .. type(given))
    core.check_options(given, REQUEST_TYPES)
    text, settings = demand(given.url, "option 'url' is missing"), override(settings, given)
  end
  local request = new_request(settings, locate(settings, text --[[@as string]]))
  if text ~= given then
    add_options(request, given --[[@as evloop.HttpRequestOptions]])
  end
  local fields, body = request.fields, request.body or ""
  if fields.authorization and request.route.url.user then
    error("the URL has a user, and the headers have an authorization too", 0)
  elseif fields.length and type(body) == "string" and fields.length ~= #body then
    error(
      ("header 'content-length' is %d, but the body has %d bytes"):format(fields.length, #body),
      0
    )
  end
  return request
end

-- Redirects

---@param request evloop.HttpOutgoing
---@param names table<string, true>
---@param keep boolean whether those are the ones that stay, or the ones that go
local function filter_headers(request, names, keep)
  local fields = request.fields
  ---@type table<string, any>
  local headers = { ["content-length"] = request.body and fields.length }
  for name, value in fields.text:gmatch "(.-): (.-)\r\n" do
    if (names[name:lower()] or false) == keep then
      headers[name] = headers[name] or {}
      table.insert(headers[name], value)
    end
  end
  request.fields = format_fields(headers, request.settings.upgrade)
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

---Turns the request into the one that the response asks for, or raises why that cannot be sent.
---@param request evloop.HttpOutgoing
---@param response evloop.HttpResponse
local function redirect(request, response)
  local from, status, method = request.route.url, response.status, request.method
  local location = demand(url.resolve(request.url, response.headers.location))
  local to = demand(url.parse(location))
  demand(SECURE[to.scheme] or not SECURE[from.scheme], "it leads from https to http")
  if status == 303 and method ~= "HEAD" or status < 303 and method == "POST" then
    request.method, request.body = "GET", nil
    filter_headers(request, FOR_THE_BODY, false)
  end
  demand(
    type(request.body or "") == "string",
    "a body that is a stream or a function is sent only once"
  )
  if to.origin ~= from.origin then
    request.settings = without_identity(request.settings)
    filter_headers(request, FOR_ANY_ORIGIN, true)
  elseif from.user or request.fields.authorization then
    to.user, to.password = from.user, from.password
  end
  request.route = new_route(request.settings, to)
  request.target, request.url = to.target, to.origin .. to.target
end

---@param request evloop.HttpOutgoing
---@param response evloop.HttpResponse
---@return evloop.HttpResponse response
---@return evloop.Stream? upgraded
local function follow(request, response)
  local most, upgraded = request.settings.redirects, nil
  for count = 0, most do
    ---@type boolean, string?
    local ok, problem = false, ("there are more than %d"):format(most)
    if count < most then
      ok, problem = pcall(redirect, request, response)
    end
    if not ok then
      local origin = request.route.url.origin
      local err =
        core.error("redirect", ("cannot follow the redirect from %s: %s"):format(origin, problem))
      err.url, err.status, err.location = response.url, response.status, response.headers.location
      error(err)
    end
    response, upgraded = perform(request)
    if response.body then
      break
    end
  end
  return response, upgraded
end

---@param request evloop.HttpOutgoing
---@param connection? evloop.HttpConnection from the pool, if the request has been sent on that
---@return evloop.HttpResponse
local function run(request, connection)
  local response = connection and round_trip.conclude(connection, request, connection)
    or perform(request)
  return response.body and response or (follow(request, response))
end

-- Shortcuts

---@param shortcut evloop.HttpShortcut
---@param target string
---@param canonical string
---@param connection? evloop.HttpConnection
---@return evloop.HttpResponse
local function go_on(shortcut, target, canonical, connection)
  return run(new_request(shortcut.settings, shortcut.route, target, canonical), connection)
end

---@param settings evloop.HttpSettings a client's own
---@param route evloop.HttpRoute
local function add_shortcut(settings, route)
  local fields, shortcuts, origin = settings.fields, settings.routes.shortcuts, route.url.origin
  if shortcuts[origin] or route.url.user or settings.stream or fields.close then
    return
  end
  shortcuts[origin] = {
    settings = settings,
    route = route,
    pool = settings.pool,
    key = route.key,
    timeout = settings.timeout,
    before = "GET" .. route.before_target,
    after = (fields.host and route.after_target or route.after_target_with_host)
      .. fields.text_with_gzip
      .. "\r\n",
    go_on = go_on,
  }
end

---@param settings evloop.HttpSettings a client's own
---@param given any
---@return evloop.HttpOutgoing
local function prepare_and_remember(settings, given)
  local request = prepare(settings, given)
  if type(given) == "string" then
    add_shortcut(settings, request.route)
  end
  return request
end

---As `http.request`, with this client's defaults and connections.
---@param given string|evloop.HttpRequestOptions
---@param extra? any is ignored unless it is a table, as `ev.map` passes a key
---@return evloop.Promise
function Client:request(given, extra)
  options.check_self("request", self, Client)
  if extra and type(extra) == "table" then
    options.refuse("request", true, "give one table of options, with the URL as 'url'")
  elseif self.settings.pool.closed then
    error(core.error("closed", "the client is closed"))
  end
  local start, target = split_url(given)
  local shortcut = target and self.settings.routes.shortcuts[start]
  local task = shortcut and spawn(get, shortcut, target, target == "/" and start .. "/" or given)
    or spawn(run, pass_on("request", prepare_and_remember, self.settings, given))
  return task
end

---Closes the idle connections now, and the others as their requests end.
function Client:close()
  options.check_self("close", self, Client)
  spawn(pool.close, self.settings.pool) -- as a task, it works in a finaliser too
end

Client.__close = Client.close

---@param defaults? evloop.HttpClientOptions
---@return evloop.HttpClient
function client.new(defaults)
  local settings = options.pass_on("client", new_settings, defaults or {})
  return setmetatable({ settings = settings }, Client)
end

---@type evloop.HttpClient?
local shared

---@param given string|evloop.HttpRequestOptions
---@param extra? any
---@return evloop.Promise
function client.request(given, extra)
  shared = shared or client.new()
  -- As a tail call, this leaves the caller as the one whom errors and tracebacks name.
  return shared:request(given, extra)
end

---Sends a request whose headers have `upgrade`, on a connection of its own, and awaits that.
---@param text string a URL, which may begin with ws or wss
---@param given? evloop.HttpClientOptions
---@return evloop.HttpResponse response
---@return evloop.Stream? connection if the status is 101
function client.upgrade(text, given)
  local settings = options.pass_on("connect", new_settings, given or {}, true)
  pool.close(settings.pool)
  local request = options.pass_on("connect", prepare, settings, text)
  local response, upgraded = perform(request)
  if response.body then
    return response, upgraded
  end
  return follow(request, response)
end

return client
