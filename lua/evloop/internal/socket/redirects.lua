-- Decides what follows a request over its redirects. socket.http makes a new request for each. That
-- lacks the TLS parameters, so it would trust the system's authorities in place of the caller's,
-- and it has all the headers, so it would give the caller's credentials to anybody. The table of
-- headers is passed on, so that is what a request is known by.

local core = require "evloop.core"
local options = require "evloop.internal.options"

core.internal_code()

local redirects = {}

local PRIVATE_HEADERS = { authorization = true, cookie = true, host = true }
local PRIVATE_PARAMETERS = { "certificate", "certificates", "key", "password" }

---A request with its redirects.
---@class evloop.socket.Journey
---@field params table
---@field create? function the caller's
---@field scheme? string if the caller gave it apart from the URL
---@field origin? string of the first request

---@type table<table, evloop.socket.Journey>
local journeys = setmetatable({}, { __mode = "k" })

---From a request's `create` function to the TLS parameters of its sockets.
---@type table<function, table>
local parameters = setmetatable({}, { __mode = "k" })

---The functions that this module has put in socket.http.
---@type table<function, boolean>
local amended = setmetatable({}, { __mode = "k" })

---Notes the parameters with which `create` makes its sockets.
---@param create function
---@param params table
---@return function create
function redirects.note(create, params)
  parameters[create] = params
  return create
end

---The parameters of the request that this one continues, or else its own.
---@param request table
---@return table
function redirects.parameters_of(request)
  local journey = journeys[request.headers]
  return journey and journey.params or request
end

---@param request table
---@param params table
local function drop_credentials(request, params)
  for name in pairs(request.headers) do
    if PRIVATE_HEADERS[tostring(name):lower()] then
      request.headers[name] = nil
    end
  end
  for _, name in ipairs(PRIVATE_PARAMETERS) do
    params[name] = nil
  end
end

---Gives the caller's `create` where socket.http would use it. One that holds TLS parameters is made
---anew for a redirect.
---@param journey evloop.socket.Journey
---@param request table with the parts of its URL
---@param default_port integer
---@return function? create
local function visit(journey, request, default_port)
  local port = tonumber(request.port) or default_port
  local origin = ("%s://%s:%s"):format(request.scheme, request.host, port):lower()
  if not journey.origin then
    journey.origin = origin
    return journey.create
  elseif origin ~= journey.origin then
    drop_credentials(request, journey.params)
  end
  return request.scheme == journey.scheme and not parameters[journey.create] and journey.create
    or nil
end

---socket.http calls a scheme's `create` for a request that has none, before it reads the headers.
---@param scheme table
local function watch(scheme)
  local create = scheme.create
  if not amended[create] then
    function scheme.create(request)
      local journey = journeys[request.headers]
      return journey and visit(journey, request, scheme.port) or create(request)
    end
    amended[scheme.create] = true
  end
end

---@param http table socket.http
---@return table http
function redirects.amend(http)
  assert(http.schemes, "evloop.socket needs the socket.http of LuaSocket 3.1 or later")
  local send = http.request
  if not amended[send] then
    function http.request(request, body)
      if type(request) == "table" then
        request = options.copy(request)
        request.headers = options.copy(request.headers or {})
        local params = options.copy(parameters[request.create] or request)
        journeys[request.headers] =
          { params = params, create = request.create, scheme = request.scheme }
        request.create = nil
        for _, scheme in pairs(http.schemes) do
          watch(scheme)
        end
      end
      return send(request, body)
    end
    amended[http.request] = true
  end
  return http
end

return redirects
