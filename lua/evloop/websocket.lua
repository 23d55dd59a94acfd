local client = require "evloop.http.client"
local connection = require "evloop.http.websocket_connection"
local core = require "evloop.core"
local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"

core.internal_code()

---@class evloop.WebSocketOptions
---@field protocols? string[] subprotocols, the preferred one first
---@field headers? table<string, any> more headers for this end's part of the handshake
---@field max_message? integer in bytes; the default is 16 MiB
---@field ping_interval? number the default is 30,000 ms; `math.huge` sends no pings
---@field close_timeout? number how long a close may go without progress; the default is 5,000 ms

---@class evloop.WebSocketAcceptOptions: evloop.WebSocketOptions
---@field origins? string[] other origins whose pages may connect, or `{ "*" }` for any

---@class evloop.WebSocketConnectOptions: evloop.WebSocketOptions
---@field tls? evloop.TlsOptions
---@field proxy? string|false as for `http.request`
---@field timeout? number for the handshake, as for `http.request`

local TYPES = {
  protocols = "table",
  headers = "table",
  max_message = "number",
  ping_interval = "number",
  close_timeout = "number",
}
local ACCEPT_TYPES = options.copy(TYPES, { origins = "table" })
local CONNECT_TYPES =
  options.copy(TYPES, { tls = "table", proxy = "string|boolean", timeout = "number" })

local VERSION = "13"
local GOING_AWAY = 1001
local KEY = "^" .. ("[A-Za-z0-9+/]"):rep(22) .. "==$"
local TOKEN = "^[A-Za-z0-9!#$%%&'*+.^_`|~-]+$"
local NONE = {}

---WebSocket, for a server's handlers and for clients.
---@class evloop.websocket
local websocket = {}

---@param given evloop.WebSocketAcceptOptions|evloop.WebSocketConnectOptions
---@return string? problem
local function problem_with(given)
  for _, name in ipairs { "max_message", "ping_interval", "close_timeout" } do
    if given[name] and not (given[name] > 0) then -- luacheck: ignore 581 (NaN must fail too)
      return ("option '%s' must be positive"):format(name)
    end
  end
  if given.max_message and not math.tointeger(given.max_message) then
    return "option 'max_message' must be an integer"
  end
  for key, name in pairs(given.protocols or NONE) do
    if math.type(key) ~= "integer" or type(name) ~= "string" or not name:find(TOKEN) then
      return "option 'protocols' must be a list of names, such as 'chat.v2'"
    end
  end
  for key, origin in pairs(given.origins or NONE) do
    local is_listed = math.type(key) == "integer" and type(origin) == "string"
    if
      not is_listed or not (origin == "*" or origin == "null" or origin:find "^[^/]+://[^/*]+$")
    then
      return "option 'origins' must be a list of origins, such as 'https://example.org'"
    end
  end
  for name in pairs(given.headers or NONE) do
    local lower = tostring(name):lower()
    if lower:find "^sec%-websocket%-" or lower == "upgrade" or lower == "connection" then
      return ("the header '%s' is the handshake's own"):format(name)
    end
  end
end

---Whether a header that is a list has this item.
---@param header? string
---@param wanted string
---@return boolean
local function has_item(header, wanted)
  for item in (header or ""):gmatch "[^, \t]+" do
    if item == wanted then
      return true
    end
  end
  return false
end

---@param headers table<string, string>
---@return boolean
local function is_upgrade(headers)
  return has_item((headers.upgrade or ""):lower(), "websocket")
    and has_item((headers.connection or ""):lower(), "upgrade")
end

-- The server's side

---@param origin string
---@return string
local function normal_origin(origin)
  origin = origin:lower()
  return origin:match "^(http://.*):80$" or origin:match "^(https://.*):443$" or origin
end

---Only browsers send an origin. Its scheme is not compared with ours, which a proxy may hide.
---@param headers table<string, string>
---@param origins? string[]
---@return boolean
local function allows_origin(headers, origins)
  if not headers.origin then
    return true
  end
  local origin = normal_origin(headers.origin)
  for _, allowed in ipairs(origins or NONE) do
    if allowed == "*" or normal_origin(allowed) == origin then
      return true
    end
  end
  local scheme = origin:match "^https?://"
  return scheme ~= nil and normal_origin(scheme .. (headers.host or "")) == origin
end

---@param status integer
---@param text string
---@return integer status
---@return table headers
---@return string body
local function refuse(status, text)
  local headers = { ["content-type"] = "text/plain; charset=utf-8" }
  if status == 426 then
    headers.upgrade, headers["sec-websocket-version"] = "websocket", VERSION
  end
  return status, headers, text .. "\n"
end

---@param fn fun(ws: evloop.WebSocket)
---@param ws evloop.WebSocket
local function handle(fn, ws)
  local _ <close> = ws
  fn(ws)
end

---@param ws evloop.WebSocket
local function go_away(ws)
  ws:close(GOING_AWAY)
end

---@param ws evloop.WebSocket
---@param closing evloop.HttpUpgrade
---@param fn fun(ws: evloop.WebSocket)
---@return evloop.Promise
local function serve(ws, closing, fn)
  closing.state, closing.callback, closing.is_departure = ws, go_away, connection.is_departure
  if closing.begun then
    go_away(ws)
  end
  return core.spawn(handle, fn, ws)
end

---Answers a request for a WebSocket: a handler returns what this returns. `fn` then runs as a
---task, and the WebSocket is closed when it ends. A bad handshake gets 400, 403 or 426.
---@param request evloop.HttpRequest
---@param fn fun(ws: evloop.WebSocket)
---@param given? evloop.WebSocketAcceptOptions
---@return integer status
---@return table headers
---@return string|function body
function websocket.accept(request, fn, given)
  local kind = type(request)
  local is_request = (kind == "table" or kind == "userdata") and type(request.headers) == "table"
  options.refuse("accept", not is_request, "request expected, got " .. kind)
  options.check_type("accept", 2, fn, "function")
  given = given or NONE
  options.check("accept", given, ACCEPT_TYPES)
  local problem = problem_with(given)
  options.refuse("accept", problem, problem or "")

  local headers = request.headers
  local key = headers["sec-websocket-key"]
  if not is_upgrade(headers) then
    return refuse(426, "This address serves only WebSockets.")
  elseif request.method ~= "GET" then
    return refuse(400, "A WebSocket's handshake must be a GET.")
  elseif headers["transfer-encoding"] or tonumber(headers["content-length"] or 0) ~= 0 then
    return refuse(400, "A WebSocket's handshake must have no body.")
  elseif headers["sec-websocket-version"] ~= VERSION then
    return refuse(426, "Sec-WebSocket-Version must be 13.")
  elseif not key or not key:find(KEY) then
    return refuse(400, "Sec-WebSocket-Key must be 16 bytes in base64.")
  elseif not allows_origin(headers, given.origins) then
    return refuse(403, "Pages of this origin may not connect.")
  end

  local protocol
  for _, name in ipairs(given.protocols or NONE) do
    protocol = protocol or has_item(headers["sec-websocket-protocol"], name) and name or nil
  end
  local reply = options.copy(given.headers or NONE, {
    upgrade = "websocket",
    ["sec-websocket-accept"] = http_core.websocket_answer(key),
    ["sec-websocket-protocol"] = protocol,
  })
  return 101,
    reply,
    function(stream, closing)
      return serve(connection.open(stream, false, protocol, given), closing, fn)
    end
end

-- The client's side

---@param response evloop.HttpResponse
---@param sent table<string, string>
---@return string? problem
local function problem_with_answer(response, sent)
  local headers = response.headers
  local protocol = headers["sec-websocket-protocol"]
  if response.status ~= 101 then
    return "the server answered with status " .. response.status
  elseif not is_upgrade(headers) then
    return "the server switched to another protocol"
  elseif
    headers["sec-websocket-accept"] ~= http_core.websocket_answer(sent["sec-websocket-key"])
  then
    return "the server's Sec-WebSocket-Accept does not match the key"
  elseif (headers["sec-websocket-extensions"] or "") ~= "" then
    return "the server chose an extension that was not offered"
  elseif protocol and not has_item(sent["sec-websocket-protocol"], protocol) then
    return "the server chose a subprotocol that was not offered"
  end
end

---@param url string
---@param given evloop.WebSocketConnectOptions
---@return evloop.WebSocket
local function connect(url, given)
  local protocols = given.protocols or NONE
  local headers = options.copy(given.headers or NONE, {
    upgrade = "websocket",
    ["sec-websocket-key"] = http_core.websocket_key(),
    ["sec-websocket-version"] = VERSION,
    ["sec-websocket-protocol"] = protocols[1] and table.concat(protocols, ", "),
  })
  local response, stream = client.upgrade(
    url,
    { headers = headers, tls = given.tls, proxy = given.proxy, timeout = given.timeout }
  )
  local problem = problem_with_answer(response, headers)
  if problem then
    if stream then
      stream:abort()
    end
    local err = core.error("handshake", "cannot open a WebSocket: " .. problem)
    err.status, err.headers = response.status, response.headers
    error(err, 0)
  end
  ---@cast stream -nil
  return connection.open(stream, true, response.headers["sec-websocket-protocol"], given)
end

---A promise of a WebSocket to a `ws://` or `wss://` URL. If the server refuses, it rejects with
---`"handshake"`, and the error has the answer's `status` and `headers`.
---@param url string
---@param given? evloop.WebSocketConnectOptions
---@return evloop.Promise
function websocket.connect(url, given)
  options.check_type("connect", 1, url, "string")
  options.refuse(
    "connect",
    not url:lower():find "^wss?://",
    "the URL must begin with ws:// or wss://"
  )
  given = given or NONE
  options.check("connect", given, CONNECT_TYPES)
  local problem = problem_with(given)
  options.refuse("connect", problem, problem or "")
  -- A tail call would hide the caller, whom tracebacks name as the spawner.
  local task = core.spawn_for_caller(connect, url, given)
  return task
end

return websocket
