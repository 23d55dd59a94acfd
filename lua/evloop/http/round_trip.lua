-- One request and its response: getting a connection, sending, receiving, and what then becomes of
-- the connection.

local core = require "evloop.core"
local ev = require "evloop"
local http_core = require "evloop.http_core"
local net = require "evloop.net"
local options = require "evloop.internal.options"
local pool = require "evloop.http.pool"
local tls = require "evloop.tls"

core.internal_code()

local await = ev.await
local wait, take_head, take_body = http_core.wait, http_core.take_head, http_core.take_body
local send_request, take_simple = http_core.send_request, http_core.take_simple
local put, take = pool.put, pool.take

local IDLE_MS, MAX_BODY = 30000, 64 << 20

-- A string up to this size is queued with the head, and needs no task to watch over it.
local SMALL_BODY = 16384

local IDEMPOTENT =
  { GET = true, HEAD = true, OPTIONS = true, TRACE = true, PUT = true, DELETE = true }

-- These say that they have no body, since some servers refuse them otherwise.
local EXPECTS_BODY = { POST = true, PUT = true, PATCH = true }

local REDIRECTS = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }

local GZIP = { gzip = true, ["x-gzip"] = true }

-- How a connection fails that its server had closed.
local STALE = { eof = true, ECONNRESET = true, ECONNABORTED = true, EPIPE = true }

---Closing it discards the stream, unless that has been handed on.
---@class evloop.HttpConnection
---@field stream evloop.Stream
---@field serial integer the pool's
---@field owned boolean whether the running request is the one to discard it
---@field heard boolean whether any of the response has come
---@field upload? evloop.Promise the task that sends the body
---@field closed? evloop.Promise of the stream's close, if the upload goes on beside a streamed body
---@field sending? boolean until all of that is sent
---@field settled? boolean whether the request has ended while its body was being sent
---@field failure? { value: any } what the source of the body raised
local Connection = {}

local round_trip = {}

local function ignore() end

---A write's failure also shows in reading, so it must not be reported as unobserved.
---@param stream evloop.Stream that has failed or is closed
local function observe(stream)
  pcall(ev.shield, await, stream:flush())
end

function Connection:__close()
  self.settled = self.sending
  if self.owned then
    self.stream:abort()
    if self.sending then
      self.upload:cancel()
    end
    observe(self.stream)
  end
end

---@param stream evloop.Stream
---@return evloop.HttpConnection
local function new_connection(stream)
  return setmetatable({ stream = stream, serial = 0, owned = true, heard = false }, Connection)
end

-- Sending

---@param stream evloop.Stream
---@param body evloop.Stream|function
---@param length? integer
local function send_in_pieces(stream, body, length)
  local out = http_core.open_output(stream, length or "chunked")
  local ok, err = pcall(function()
    if type(body) == "function" then
      await((body(out)))
    else
      await(body:pipe_to(out))
    end
    await(out:close())
  end)
  if not ok then
    out:abort()
    observe(out)
    error(err, 0)
  end
end

---@param stream evloop.Stream
---@param body evloop.HttpBody
---@param length? integer
local function send_body(stream, body, length)
  local _ <close> = type(body) == "userdata" and body or nil --[[@as evloop.Stream?]]
  if type(body) == "string" then
    stream:write(body)
  elseif type(body) == "function" or not length then
    send_in_pieces(stream, body, length)
  else
    local count = await(body:pipe_to(stream, length))
    if count < length then
      local problem = "the request's body ended after %d bytes, but its content-length is %d"
      error(core.error("eof", problem:format(count, length)))
    end
  end
  await(stream:flush())
end

---A failure of the connection is left to the reader, since the server may have answered first.
---@param connection evloop.HttpConnection
---@param body evloop.HttpBody
---@param length? integer
local function upload(connection, body, length)
  local stream = connection.stream
  local ok, err = pcall(send_body, stream, body, length)
  if ok then
    connection.sending = nil
    if connection.closed then
      connection.closed:cancel()
    end
    return
  end
  local flushed = stream:flush()
  local broken = flushed:state() == "rejected" and type(err) == "table" and err.code
  flushed:catch(ignore)
  if broken then
    return
  end
  stream:abort()
  if connection.settled and not core.is_departure(nil, err) then
    error(err, 0) -- only a report can tell of it now
  end
  connection.failure = { value = err }
end

---@param request evloop.HttpOutgoing
---@return string framing the last lines of the head
---@return string? small the body, if it goes with the head
local function frame(request)
  local body = request.body or ""
  local length = type(body) == "string" and #body or request.fields.length
  local framing = length and "Content-Length: " .. length .. "\r\n\r\n"
    or "Transfer-Encoding: chunked\r\n\r\n"
  return framing, type(body) == "string" and length <= SMALL_BODY and body or nil
end

---@param connection evloop.HttpConnection
---@param request evloop.HttpOutgoing
---@return evloop.Promise arrival of the first bytes of the response
local function send(connection, request)
  local route, fields, method = request.route, request.fields, request.method
  ---@type string, string?
  local framing, small = "\r\n", ""
  if request.body or EXPECTS_BODY[method] then
    framing, small = frame(request)
  end
  local arrival = send_request(
    connection.stream,
    request.settings.timeout,
    small or "",
    method,
    route.before_target,
    request.target,
    fields.host and route.after_target or route.after_target_with_host,
    method == "HEAD" and fields.text or fields.text_with_gzip,
    framing
  )
  if not small then
    connection.sending = true
    connection.upload = ev.spawn(upload, connection, request.body, fields.length)
  end
  return arrival
end

-- Receiving

---@param connection evloop.HttpConnection
---@param bodiless boolean
---@return evloop.HttpResponse response
---@return integer|"chunked"|"close" length
---@return boolean keep_alive
local function receive_head(connection, bodiless)
  local stream, progress = connection.stream, 0
  while await(wait(stream, connection.heard and http_core.buffered(stream) + 1 or 1)) do
    connection.heard = true
    local response, detail, keep_alive = take_head(stream, bodiless, progress)
    if response then
      return response, detail, keep_alive
    elseif response == false then
      error(core.error("protocol", "the response has " .. detail))
    end
    progress = detail
  end
  local when = connection.heard and "in the middle of its response" or "without a response"
  error(core.error("eof", "the server closed the connection " .. when))
end

---A server that answers with success before it has the whole body may still want the rest.
---@param connection evloop.HttpConnection
local function finish_upload(connection)
  local ended = wait(connection.stream)
  pcall(await, ev.race { connection.upload, ended })
  ended:cancel()
end

---Whether the body is to be decoded. The headers then no longer tell of the encoded one.
---@param response evloop.HttpResponse
---@return boolean
local function undoes_gzip(response)
  local headers = response.headers
  if response.status == 206 or not GZIP[headers["content-encoding"]:lower()] then
    return false
  end
  headers["content-encoding"], headers["content-length"] = nil, nil
  return true
end

---@param stream evloop.Stream
---@param length integer|"chunked"|"close"
---@param max integer
---@param gzip? boolean
---@return string body
---@return boolean ended whether its framing has been read to the end
local function read_body(stream, length, max, gzip)
  if math.type(length) and length <= max and not gzip and await(wait(stream, length)) then
    return take_body(stream, length, max), true
  end
  local body <close> = http_core.open_body(stream, length, max, gzip, true)
  return await(body:read_all(math.maxinteger)), (http_core.body_state(body))
end

---@param connection evloop.HttpConnection
---@param request evloop.HttpOutgoing
---@param keep boolean
local function release(connection, request, keep)
  connection.owned = false
  if http_core.set_idle(connection.stream, keep and IDLE_MS or 0) then
    put(request.settings.pool, request.route.key, connection)
  else
    observe(connection.stream)
  end
end

---@param connection evloop.HttpConnection
local function stop_upload_at_close(connection)
  connection.closed = core.when_closed(connection.stream):unref()
  pcall(await, connection.closed)
  if connection.sending then
    connection.upload:cancel()
  end
end

---The body takes the connection with it: that becomes idle at its end, or else closes with it.
---@param connection evloop.HttpConnection
---@param request evloop.HttpOutgoing
---@param length integer|"chunked"|"close"
---@param keep boolean
---@param gzip? boolean
---@return evloop.Stream
local function hand_over(connection, request, length, keep, gzip)
  local stream, settings = connection.stream, request.settings
  local flushed = stream:flush()
  if flushed:state() ~= "fulfilled" then
    flushed:catch(ignore)
  end
  keep = keep and not connection.sending
  local max = settings.max_body or math.maxinteger
  local body = http_core.open_body(stream, length, max, gzip, true)
  http_core.set_idle_after(body, keep and IDLE_MS or 0)
  if keep then
    settings.pool.bodies[connection] = body
    put(settings.pool, request.route.key, connection)
  elseif connection.sending then
    ev.spawn(stop_upload_at_close, connection)
  end
  connection.owned = false
  return body
end

---Gives the response with no body if it is a redirect to follow.
---@param connection evloop.HttpConnection
---@param request evloop.HttpOutgoing
---@return evloop.HttpResponse
---@return evloop.Stream? upgraded
local function receive(connection, request)
  local _ <close> = connection
  local stream, settings = connection.stream, request.settings
  connection.owned, connection.heard = true, false
  local response, length, keep = receive_head(connection, request.method == "HEAD")
  local status, headers = response.status, response.headers
  response.url = request.url
  if status == 101 then
    if not settings.upgrade then
      error(core.error("protocol", "the server switched protocols, which nobody asked for"))
    end
    http_core.set_timeout(stream, math.huge)
    connection.owned, response.body = false, ""
    return response, stream
  end
  keep = keep and not (request.fields.close or settings.pool.closed)
  if REDIRECTS[status] and headers.location and settings.redirects > 0 then
    if not connection.sending and take_body(stream, length, SMALL_BODY) then
      release(connection, request, keep)
    end
    return response
  end
  local gzip = headers["content-encoding"] and length ~= 0 and undoes_gzip(response)
  if settings.stream then
    response.body = hand_over(connection, request, length, keep, gzip)
    return response
  end
  local max = settings.max_body or MAX_BODY
  ---@type string|false|nil, boolean
  local body, ended = not gzip and take_body(stream, length, max), true
  if not body then
    body, ended = read_body(stream, length, max, gzip)
  end
  response.body = body --[[@as string]]
  if connection.sending and status < 300 then
    finish_upload(connection)
  end
  if not connection.sending then
    release(connection, request, keep and ended and not settings.pool.closed)
  end
  return response
end

-- Connecting

---@param connection evloop.HttpConnection to the proxy
---@param route evloop.HttpRoute
local function open_tunnel(connection, route)
  connection.stream:write(route.tunnel)
  local status = receive_head(connection, true).status
  if status // 100 ~= 2 then
    local err = core.error("proxy", "the proxy refused a tunnel, with status " .. status)
    err.status = status
    error(err)
  end
end

---@param route evloop.HttpRoute
---@return evloop.HttpConnection
local function connect(route)
  local place = route.proxy or route.url
  local connection <close> = new_connection(await(net.connect(place.host, place.port)))
  if route.tunnel then
    open_tunnel(connection, route)
  end
  if route.tls then
    await(tls.wrap(connection.stream, options.copy(route.tls, { host = route.url.host })))
  end
  connection.owned = false
  return connection
end

---Says which request failed. The path and the query may hold secrets, so only `url` has them.
---@param err any
---@param request evloop.HttpOutgoing
---@return any
local function explain(err, request)
  if type(err) == "table" and err.code ~= "cancelled" then
    local route = request.route
    local way = route.proxy and " through " .. route.proxy.origin or ""
    local message = ("%s %s%s: %s"):format(request.method, route.url.origin, way, err.message)
    local explained = core.error(err.code, message)
    explained.url, explained.status = request.url, err.status
    return explained
  end
  return err
end

---@param request evloop.HttpOutgoing
---@return evloop.HttpConnection
local function connect_for(request)
  local ok, result = pcall(ev.with_timeout, request.settings.timeout, connect, request.route)
  if ok then
    return result
  elseif type(request.body) == "userdata" then
    local body = request.body --[[@as evloop.Stream]]
    body:close()
  end
  error(explain(result, request), 0)
end

---@param request evloop.HttpOutgoing
---@return boolean
local function may_resend(request)
  return IDEMPOTENT[request.method] and (not request.body or type(request.body) == "string")
end

---@param connection evloop.HttpConnection on which the request has been sent
---@param request evloop.HttpOutgoing
---@param reused? evloop.HttpConnection
---@return evloop.HttpResponse response
---@return evloop.Stream? upgraded
function round_trip.conclude(connection, request, reused)
  ---@type boolean, any, evloop.Stream?
  local ok, result, upgraded = pcall(receive, connection, request)
  if connection.failure then
    error(connection.failure.value, 0)
  elseif ok then
    return result, upgraded
  elseif reused and not connection.heard and STALE[result.code] and may_resend(request) then
    return round_trip.perform(request, true)
  end
  error(explain(result, request), 0)
end

---Takes a response that has come whole and needs nothing more, and gives the connection back.
---@param connection evloop.HttpConnection
---@param settings evloop.HttpSettings
---@param key string
---@param url string
---@param bodiless? boolean
---@return evloop.HttpResponse?
local function conclude_simple(connection, settings, key, url, bodiless)
  local connections, stream = settings.pool, connection.stream
  if connections.closed then
    return nil
  end
  local response, idle = take_simple(stream, bodiless, settings.max_body or MAX_BODY, url, IDLE_MS)
  if idle then
    put(connections, key, connection)
  elseif response then
    observe(stream)
  end
  return response
end

---Sends a request and awaits its response, which has no body if it is a redirect to follow.
---@param request evloop.HttpOutgoing
---@param anew? boolean takes no connection from the pool
---@return evloop.HttpResponse response
---@return evloop.Stream? upgraded
function round_trip.perform(request, anew)
  local settings, key = request.settings, request.route.key
  local reused = not anew and take(settings.pool, key, not may_resend(request)) or nil
  local connection = reused or connect_for(request)
  -- A failure here comes again in `conclude`, which also takes any response that is not simple.
  pcall(await, send(connection, request))
  local response = not (connection.sending or settings.stream or request.fields.close)
    and conclude_simple(connection, settings, key, request.url, request.method == "HEAD")
  if response then
    return response
  end
  return round_trip.conclude(connection, request, reused)
end

---As `perform`, for a GET with a client's defaults. It makes no table for the request unless there
---is more to do than to take a simple response from a connection in the pool.
---@param shortcut evloop.HttpShortcut
---@param target string
---@param url string
---@return evloop.HttpResponse
function round_trip.get(shortcut, target, url)
  local connection = take(shortcut.pool, shortcut.key, false)
  if connection then
    pcall(
      await,
      send_request(connection.stream, shortcut.timeout, "", shortcut.before, target, shortcut.after)
    )
    local response = conclude_simple(connection, shortcut.settings, shortcut.key, url)
    if response then
      return response
    end
  end
  return shortcut.go_on(shortcut, target, url, connection)
end

return round_trip
