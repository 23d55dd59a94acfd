-- One request to the server and its reply: all that happens in the request's task.

local bodies = require "evloop.http.bodies"
local core = require "evloop.core"
local ev = require "evloop"
local form = require "evloop.http.form"
local http_core = require "evloop.http_core"

core.internal_code()

local await = ev.await
local body_state, buffered = http_core.body_state, http_core.buffered
local write_reply, write_reply_head = http_core.write_reply, http_core.write_reply_head

-- An unread body is discarded if it is no longer than this. Otherwise a new connection is cheaper.
local MAX_DISCARD = 256 << 10

-- A peer that has sent this much ahead is no longer watched for leaving.
local MAX_READ_AHEAD = 64 << 10

---A request to the server. Middleware may change its fields, and add others.
---@class evloop.HttpRequest
---@field method string
---@field target string as it was sent
---@field path string decoded, and without the query
---@field query table<string, string|string[]>
---@field headers table<string, string> names are in lower case, and repeats are joined
---@field body evloop.Stream it is closed when the request ends
---@field params table<string, string> from `http.router`
---@field peer fun(self: evloop.HttpRequest): string?, integer? the client's host and port
---@field [any] any

---@alias evloop.HttpHeaders table<string, string|number|(string|number)[]>
---@alias evloop.HttpBody string|evloop.Stream|fun(out: evloop.Stream)

local exchange = {}

-- The request

---@param connection evloop.HttpServerConnection
local function stop_watching(connection)
  local watch = connection.watch
  if watch then
    connection.watch = nil
    watch.reaction:cancel()
    watch.input:cancel()
  end
end

---@param connection evloop.HttpServerConnection
local function send_continue(connection)
  if connection.expects and not connection.dropped then
    connection.expects = nil
    connection.stream:write "HTTP/1.1 100 Continue\r\n\r\n"
  end
end

---@param connection evloop.HttpServerConnection
---@param request evloop.HttpRequest
---@return evloop.Stream
local function make_body(connection, request)
  if connection.request ~= request then
    error(core.error("closed", "the body cannot be read once its request has ended"))
  elseif not connection.body then
    if connection.length then
      stop_watching(connection)
    end
    if connection.keep == nil then
      send_continue(connection)
    end
    local length, max = connection.length or 0, connection.server.max_body
    connection.body, connection.plain = http_core.open_body(connection.stream, length, max), false
    core.mark_served(connection.body, true)
  end
  return connection.body
end

---@param connection evloop.HttpServerConnection
---@return function
local function make_peer(connection)
  local host, port = connection.host, connection.port
  return function()
    return host, port
  end
end

---The metatable of requests.
exchange.Request = {
  __name = "request",
  __metatable = "request",
  __index = http_core.request_index,
  __newindex = http_core.request_newindex,
  make_query = form.decode_form,
  make_body = make_body,
  make_peer = make_peer,
}

---Whether the connection has no more to give for the body of its request.
---@param connection evloop.HttpServerConnection
---@return boolean
function exchange.has_whole_body(connection)
  return not connection.length or connection.body ~= nil and body_state(connection.body)
end

---How many bytes must be discarded to get to the next request; `nil` if that is not to be done.
---@param connection evloop.HttpServerConnection
---@return integer?
function exchange.left_to_discard(connection)
  local length, body = connection.length, connection.body
  if exchange.has_whole_body(connection) then
    return 0
  elseif length == "chunked" or connection.expects then
    return nil
  end
  local left = length - (body and select(2, body_state(body)) or 0)
  return left <= MAX_DISCARD and left or nil
end

-- The reply

---Has the request cancelled if the peer leaves while its reply is being produced. A body that is
---being read comes first on the connection, and its reader hears of that instead. A peer that has
---closed its side may still be reading, so a stream goes on for as long as it makes progress.
---@param connection evloop.HttpServerConnection
function exchange.watch_peer(connection)
  local is_reading = connection.body and not exchange.has_whole_body(connection)
  if not (connection.out or connection.has_source) or connection.watch or is_reading then
    return
  end
  local watch = { input = http_core.wait(connection.stream, MAX_READ_AHEAD) }
  local function react(outcome)
    if outcome == false and connection.has_source then
      watch.ended = true
    elseif outcome ~= true and connection.watch == watch then
      connection:drop()
    end
  end
  watch.reaction = watch.input:next(react, react)
  connection.watch = watch
end

---Requests that the client has sent ahead are served even when the server is closing.
---@param connection evloop.HttpServerConnection
---@return boolean
local function may_keep(connection)
  return connection.server.keeps_alive or not connection.is_last and buffered(connection.stream) > 0
end

---@param body evloop.Stream|function
---@param connection evloop.HttpServerConnection
---@param length integer|string
local function send_produced(body, connection, length)
  local out = http_core.open_output(connection.stream, length)
  connection.out = out
  exchange.watch_peer(connection)
  bodies.produce(body, out)
  stop_watching(connection)
  await(out:close())
  if not body_state(out) then
    connection:flush_and_drop() -- the function has aborted it
  end
end

---@param connection evloop.HttpServerConnection
---@param request evloop.HttpRequest
---@param headers? evloop.HttpHeaders
---@param speak any
local function upgrade(connection, request, headers, speak)
  if type(speak) ~= "function" then
    error("a reply with status 101 needs a function for its body", 0)
  elseif not http_core.asks_upgrade(request) then
    await(exchange.write_refusal(connection, 400, "the request asks for no upgrade"))
    return
  end
  write_reply_head(connection.stream, request, false, 101, headers)
  connection.keep = false
  local result = speak(connection.stream, connection:upgrade())
  connection.session = ev.is_promise(result) and result or nil
end

---@param value any
---@return boolean
local function is_stream(value)
  local class = getmetatable(value)
  return type(class) == "table" and class.__name == "stream"
end

---The handler has returned, so no traceback can show it: the request tells which one it was.
---@param request evloop.HttpRequest
---@param expected string
---@param value any
local function raise_bad_result(request, expected, value)
  local path = tostring(request.target):match "^[^?]*"
  local given = math.type(value) and value
    or ev.is_promise(value) and "a promise: await it first"
    or type(value)
  local text = "the handler of %s %s must return status, headers, body: %s, got %s"
  error(text:format(request.method, path, expected, given), 0)
end

---For all but a string in reply to a request without a body.
---@param connection evloop.HttpServerConnection
---@param request evloop.HttpRequest
---@param status any
---@param headers any
---@param body any
local function send(connection, request, status, headers, body)
  if ev.is_promise(status) then
    status, headers, body = await(status)
  end
  if status == 101 then
    return upgrade(connection, request, headers, body)
  end
  local stream, source <close> = connection.stream, is_stream(body) and body
  local follows = source or type(body) == "function"
  if connection.refusal or connection.dropped then
    error(core.error("cancelled", "the request was cancelled")) -- the handler has caught that
  elseif not math.type(status) or status % 1 ~= 0 or status < 200 or status > 599 then
    raise_bad_result(request, "the status must be from 200 to 599", status)
  elseif headers ~= nil and type(headers) ~= "table" then
    raise_bad_result(request, "the headers must be a table", headers)
  elseif not follows and body ~= nil and type(body) ~= "string" then
    raise_bad_result(request, "the body must be a string, a stream or a function", body)
  end
  -- A body that follows may be made of the request's.
  local may_read = follows and status < 300 and (connection.body or not source)
  if may_read then
    send_continue(connection)
  end
  local keep = may_keep(connection) and (may_read or exchange.left_to_discard(connection) ~= nil)
  local write = follows and write_reply_head or write_reply
  local written, length
  written, connection.keep, length = write(stream, request, keep, status, headers, body)
  await(written)
  connection.has_source = source and true
  if source and length ~= 0 and math.type(length) then
    bodies.copy_exactly(source, stream, length)
  elseif follows and length ~= 0 then
    send_produced(body, connection, length)
  end
end

-- Writes that need no wait share one promise, so most replies can skip the call of `await`.
local fulfilled

---The body of a request's task. It ends the request itself if that leaves nothing to tidy up.
---@param connection evloop.HttpServerConnection
---@param request evloop.HttpRequest
function exchange.respond(connection, request)
  local server = connection.server
  local status, headers, body = server.handler(request)
  if connection.plain and server.keeps_alive then
    local written, keep = write_reply(connection.stream, request, true, status, headers, body)
    if keep and written == fulfilled then
      connection.request = false
      return
    elseif written then
      connection.keep = keep
      await(written)
      fulfilled = written
      return
    end
  end
  return send(connection, request, status, headers, body)
end

local PLAIN_TEXT = { ["Content-Type"] = "text/plain; charset=utf-8" }

---Writes the server's own reply, in place of a handler's.
---@param connection evloop.HttpServerConnection
---@param status integer
---@param cause? string
---@param keep? boolean
---@return evloop.Promise written
function exchange.write_refusal(connection, status, cause, keep)
  local text = http_core.reason_of(status) .. (cause and ": " .. cause or "") .. "\n"
  keep = keep and may_keep(connection) and exchange.left_to_discard(connection) ~= nil
  local written
  written, connection.keep =
    write_reply(connection.stream, connection.request, keep, status, PLAIN_TEXT, text)
  return written
end

local function ignore() end

---Closes the streams of a request that has ended. An unfinished reply stays unfinished.
---@param connection evloop.HttpServerConnection
function exchange.release(connection)
  stop_watching(connection)
  connection.has_source = nil
  if connection.body then
    connection.body:abort()
  end
  if connection.out then
    connection.out:abort()
    connection.out:close():catch(ignore) -- its failure has been dealt with as the request's
  end
end

return exchange
