-- The client's face: it turns a URL or a table of options into a request, and runs that as a task.

local core = require "evloop.core"
local destinations = require "evloop.http.client.destinations"
local form = require "evloop.http.form"
local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"
local pool = require "evloop.http.client.pool"
local redirects = require "evloop.http.client.redirects"
local round_trip = require "evloop.http.client.round_trip"
local settings = require "evloop.http.client.settings"

core.internal_code()

local demand, pass_on, spawn = options.demand, options.pass_on, core.spawn_for_caller
local follow, perform, split_url = redirects.follow, round_trip.perform, http_core.split_url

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

---Has its own defaults and connections. It can be closed with `<close>`.
---@class evloop.HttpClient
---@field package settings evloop.HttpSettings
local Client = { __name = "evloop.HttpClient" }
Client.__index = Client

local client = {}

local REQUEST_TYPES = options.copy(settings.TYPES, {
  url = "string",
  method = "string",
  query = "table",
  body = "string|function|userdata",
})

-- Servers know these only in upper case.
local METHODS = {}
for name in ("GET HEAD POST PUT PATCH DELETE OPTIONS TRACE"):gmatch "%u+" do
  METHODS[name] = name
end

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

---@param body? evloop.HttpBody
---@return evloop.HttpBody?
local function check_body(body)
  if type(body) == "userdata" then
    local stream = body --[[@as evloop.Stream]]
    demand(stream.pipe_to, "option 'body' must be a string, a stream or a function")
    -- A proxy passes on the body of each request, and many servers refuse a GET that has one.
    local is_body, ended, count = pcall(http_core.body_state, stream)
    if is_body and ended and count == 0 then
      stream:close()
      return nil
    end
  end
  return body --[[@as evloop.HttpBody?]]
end

---@param request evloop.HttpOutgoing
---@param given evloop.HttpRequestOptions
local function add_options(request, given)
  local headers, defaults = given.headers, request.settings.headers
  if headers then
    request.fields =
      settings.format_fields(defaults and settings.merge_headers(defaults, headers) or headers)
  end
  request.body = check_body(given.body)
  request.method = method_of(given)
end

---@param target string
---@param fields table
---@return string
local function add_query(target, fields)
  local query = form.encode_form(fields)
  local joint = (query == "" or target:find "[?&]$") and "" or target:find "%?" and "&" or "?"
  return target .. joint .. query
end

---@param request evloop.HttpOutgoing
local function check_fields(request)
  local fields, body = request.fields, request.body or ""
  if fields.authorization and request.destination.url.user then
    error("the URL has a user, and the headers have an authorization too", 0)
  elseif fields.length and type(body) == "string" and fields.length ~= #body then
    error(
      ("header 'content-length' is %d, but the body has %d bytes"):format(fields.length, #body),
      0
    )
  end
end

---@param defaults evloop.HttpSettings
---@param given string|evloop.HttpRequestOptions
---@return evloop.HttpOutgoing request
---@return string target
---@return string url
local function prepare(defaults, given)
  ---@type any, evloop.HttpSettings
  local text, chosen = given, defaults
  if type(given) ~= "string" then
    demand(type(given) == "table", "URL or table expected, got " .. type(given))
    core.check_options(given, REQUEST_TYPES)
    text, chosen = demand(given.url, "option 'url' is missing"), settings.override(defaults, given)
  end
  local destination, target = destinations.locate(chosen, text)
  local request, origin = round_trip.new_request(chosen, destination), destination.url.origin
  if type(given) ~= "string" then
    add_options(request, given)
    target = given.query and add_query(target, given.query) or target
  end
  check_fields(request)
  round_trip.plan(request)
  if text == given and not destination.url.user then
    defaults.known.gets[origin] = request
  end
  return request, target, origin .. target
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
  local request = target and self.settings.known.gets[start]
  local url = target == "/" and start .. "/" or given
  if not request then
    request, target, url = pass_on("request", prepare, self.settings, given)
  end
  local task = spawn(perform, request, target, url, follow)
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
  return setmetatable({ settings = pass_on("client", settings.new, defaults or {}) }, Client)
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
  local defaults = pass_on("connect", settings.new, given or {}, true)
  pool.close(defaults.pool)
  local request, target, url = pass_on("connect", prepare, defaults, text)
  local response = perform(request, target, url, follow)
  if response.status ~= 101 then
    return response
  end
  local stream = response.body --[[@as evloop.Stream]]
  response.body = ""
  return response, stream
end

return client
