-- LuaSec's `ssl.https`. Unlike that, it verifies the server unless the request has verify = "none".

local core = require "evloop.core"
local options = require "evloop.internal.options"
local parameters = require "evloop.internal.socket.ssl_parameters"
local redirects = require "evloop.internal.socket.redirects"
local ssl = require "evloop.internal.socket.ssl"
local tcp = require "evloop.internal.socket.tcp"

core.internal_code()

---A socket for socket.http, whose `connect` also shakes hands. Other methods go to `sock`.
---@class evloop.socket.HttpsConnection
---@field sock any
---@field params table
---@field seconds number
local Connection = { __name = "HTTPS connection" }

---@param name string
---@return any
function Connection:__index(name)
  options.check_self("__index", self, Connection)
  return Connection[name]
    or type(self.sock[name]) == "function" and function(_, ...)
      return self.sock[name](self.sock, ...)
    end
    or nil
end

---The time-out is the module's, and not that of socket.http.
---@return integer
function Connection:settimeout()
  options.check_self("settimeout", self, Connection)
  return self.sock:settimeout(self.seconds)
end

---@param host string
---@param port integer|string
---@return integer?, string?
function Connection:connect(host, port)
  options.check_self("connect", self, Connection)
  local ok, err = self.sock:connect(host, port)
  local secure
  if ok then
    secure, err = ssl.wrap(self.sock, self.params)
  end
  if secure then
    self.sock = secure
    self:settimeout()
    ok, err = secure:dohandshake()
  end
  if not (secure and ok) then
    self.sock:close()
    return nil, err
  end
  return 1
end

---Makes `https` the module. Its user may change its `PORT` and its `TIMEOUT`.
---@param https table
---@return table
return function(https)
  https._VERSION, https.PORT, https.TIMEOUT = ssl._VERSION, https.PORT or 443, https.TIMEOUT or 60

  ---@param request? table LuaSec's parameters, among which socket.http leaves its own
  ---@return function create for socket.http
  function https.tcp(request)
    options.check_type("tcp", 1, request or {}, "table")
    local given, params = redirects.parameters_of(request or {}), {}
    for name in pairs(parameters.TYPES) do
      params[name] = given[name]
    end
    params.mode = "client"
    return redirects.note(function()
      return setmetatable(
        { sock = tcp.new(), params = params, seconds = https.TIMEOUT or -1 },
        Connection
      )
    end, params)
  end

  ---@param target string|table
  ---@param body? string
  ---@return string|integer|nil result, integer|string code, table? headers, string? status
  function https.request(target, body)
    local http, url = require "socket.http", require "socket.url"
    local simple = type(target) == "string"
    local request = simple and http.genericform(target, body)
      or options.copy(target --[[@as table]])
    if http.PROXY or request.proxy then
      return nil, "proxy not supported"
    elseif request.redirect then
      return nil, "redirect not supported"
    elseif request.create then
      return nil, "create function not permitted"
    end
    request.url = request.url and url.build(url.parse(request.url, { port = https.PORT }))
    request.create = https.tcp(request)
    local result, code, headers, status = http.request(request)
    return result and simple and table.concat(request.target) or result, code, headers, status
  end

  return https
end
