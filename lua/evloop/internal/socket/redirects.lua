-- Carries a request's TLS parameters over its redirects. socket.http makes a new request for each,
-- without them, which would then trust the system's authorities in place of the caller's. It does
-- pass on the table of headers, so that is what a request is known by.

local core = require "evloop.core"
local options = require "evloop.internal.options"

core.internal_code()

local redirects = {}

---By a request's headers, or by a function for its `create`.
---@type table<table|function, table>
local parameters = setmetatable({}, { __mode = "k" })

---The `request` functions that `amend` has made.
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
  return parameters[request.headers] or request
end

---@param http table socket.http
---@return table http
function redirects.amend(http)
  local send = http.request
  if not amended[send] then
    function http.request(request, body)
      if type(request) == "table" then
        request = options.copy(request)
        request.headers = options.copy(request.headers or {})
        parameters[request.headers] = parameters[request.create] or request
      end
      return send(request, body)
    end
    amended[http.request] = true
  end
  return http
end

return redirects
