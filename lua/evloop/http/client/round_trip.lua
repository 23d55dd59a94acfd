-- One request and its response: getting a connection, sending, receiving, and what then becomes of
-- the connection.

local bodies = require "evloop.http.bodies"
local core = require "evloop.core"
local ev = require "evloop"
local http_core = require "evloop.http_core"
local net = require "evloop.net"
local options = require "evloop.internal.options"
local pool = require "evloop.http.client.pool"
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

---All of a request but its target, so that one may serve many URLs.
---@class evloop.HttpOutgoing
---@field settings evloop.HttpSettings
---@field destination evloop.HttpDestination
---@field method string
---@field fields evloop.HttpFields
---@field body? evloop.HttpBody
---@field before string the head, up to the target; `plan` sets this and the rest
---@field after string
---@field small string|false the body, if it goes with the head
---@field may_resend boolean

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
    bodies.produce(body, out)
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
    bodies.copy_exactly(body --[[@as evloop.Stream]], stream, length)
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

---A GET, which may be changed before `plan`.
---@param settings evloop.HttpSettings
---@param destination evloop.HttpDestination
---@return evloop.HttpOutgoing
function round_trip.new_request(settings, destination)
  return {
    settings = settings,
    destination = destination,
    method = "GET",
    fields = settings.fields,
    body = nil,
    before = "",
    after = "",
    small = "",
    may_resend = true,
  }
end

---Works out how the request is to be sent.
---@param request evloop.HttpOutgoing
function round_trip.plan(request)
  local destination, fields, method = request.destination, request.fields, request.method
  local body = request.body or ""
  local is_string = type(body) == "string"
  local length, framing = is_string and #body or fields.length, "\r\n"
  if request.body or EXPECTS_BODY[method] then
    framing = length and "Content-Length: " .. length .. "\r\n\r\n"
      or "Transfer-Encoding: chunked\r\n\r\n"
  end
  request.before = method .. destination.before_target
  request.after = (fields.host and destination.after_target or destination.after_target_with_host)
    .. (method == "HEAD" and fields.text or fields.text_with_gzip)
    .. framing
  request.small = is_string and length <= SMALL_BODY and body --[[@as string]]
  request.may_resend = is_string and IDEMPOTENT[method] or false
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
    put(request.settings.pool, request.destination.key, connection)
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
    put(settings.pool, request.destination.key, connection)
  elseif connection.sending then
    ev.spawn(stop_upload_at_close, connection)
  end
  connection.owned = false
  return body
end

---Gives the response with no body if it is a redirect to follow. That of a 101 is the connection.
---@param connection evloop.HttpConnection
---@param request evloop.HttpOutgoing
---@param url string
---@return evloop.HttpResponse
local function receive(connection, request, url)
  local _ <close> = connection
  local stream, settings = connection.stream, request.settings
  connection.owned, connection.heard = true, false
  local response, length, keep = receive_head(connection, request.method == "HEAD")
  local status, headers = response.status, response.headers
  response.url = url
  if status == 101 then
    if not settings.upgrade then
      error(core.error("protocol", "the server switched protocols, which nobody asked for"))
    end
    http_core.set_timeout(stream, math.huge)
    connection.owned, response.body = false, stream
    return response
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
---@param destination evloop.HttpDestination
local function open_tunnel(connection, destination)
  connection.stream:write(destination.tunnel)
  local status = receive_head(connection, true).status
  if status // 100 ~= 2 then
    local err = core.error("proxy", "the proxy refused a tunnel, with status " .. status)
    err.status = status
    error(err)
  end
end

---@param destination evloop.HttpDestination
---@return evloop.HttpConnection
local function connect(destination)
  local place = destination.proxy or destination.url
  local connection <close> = new_connection(await(net.connect(place.host, place.port)))
  if destination.tunnel then
    open_tunnel(connection, destination)
  end
  if destination.tls then
    await(
      tls.wrap(connection.stream, options.copy(destination.tls, { host = destination.url.host }))
    )
  end
  connection.owned = false
  return connection
end

---Says which request failed. The path and the query may hold secrets, so only `url` has them.
---@param err any
---@param request evloop.HttpOutgoing
---@param url string
---@return any
local function explain(err, request, url)
  if type(err) == "table" and err.code ~= "cancelled" then
    local destination = request.destination
    local way = destination.proxy and " through " .. destination.proxy.origin or ""
    local message = ("%s %s%s: %s"):format(request.method, destination.url.origin, way, err.message)
    local explained = core.error(err.code, message)
    explained.url, explained.status = url, err.status
    return explained
  end
  return err
end

---@param request evloop.HttpOutgoing
---@param url string
---@return evloop.HttpConnection
local function connect_for(request, url)
  local ok, result = pcall(ev.with_timeout, request.settings.timeout, connect, request.destination)
  if ok then
    return result
  elseif type(request.body) == "userdata" then
    local body = request.body --[[@as evloop.Stream]]
    body:close()
  end
  error(explain(result, request, url), 0)
end

---Takes a response that has come whole and needs nothing more, and gives the connection back.
---@param connection evloop.HttpConnection
---@param request evloop.HttpOutgoing
---@param url string
---@return evloop.HttpResponse?
local function receive_simple(connection, request, url)
  local settings, stream = request.settings, connection.stream
  if connection.sending or settings.stream or request.fields.close or settings.pool.closed then
    return nil
  end
  local max = settings.max_body or MAX_BODY
  local response, idle = take_simple(stream, request.method == "HEAD", max, url, IDLE_MS)
  if idle then
    put(settings.pool, request.destination.key, connection)
  elseif response then
    observe(stream)
  end
  return response
end

---Sends a request and awaits its response.
---@param request evloop.HttpOutgoing
---@param target string
---@param url string
---@param follow? function is given a redirect to follow, which is otherwise a response with no body
---@param anew? boolean takes no connection from the pool
---@return evloop.HttpResponse
function round_trip.perform(request, target, url, follow, anew)
  local settings, small, may_resend = request.settings, request.small, request.may_resend
  local reused = not anew and take(settings.pool, request.destination.key, not may_resend)
  local connection = reused or connect_for(request, url)
  local stream, timeout = connection.stream, settings.timeout
  local arrival = send_request(stream, timeout, small or "", request.before, target, request.after)
  if not small then
    connection.sending = true
    connection.upload = ev.spawn(upload, connection, request.body, request.fields.length)
  end
  pcall(await, arrival) -- a failure comes again in `receive`
  local simple = receive_simple(connection, request, url)
  if simple then
    return simple
  end
  ---@type boolean, any
  local ok, result = pcall(receive, connection, request, url)
  if connection.failure then
    error(connection.failure.value, 0)
  elseif ok then
    return follow and not result.body and follow(request, result) or result
  elseif reused and may_resend and not connection.heard and STALE[result.code] then
    return round_trip.perform(request, target, url, follow, true)
  end
  error(explain(result, request, url), 0)
end

return round_trip
