-- HTTP and WebSocket. Both ends are in one loop, so a row is the cost of the two together.

local ev = require "evloop"
local folder = require "spec.support.folder"
local http = require "evloop.http"
local repeated = require("support.operating").repeated
local websocket = require "evloop.websocket"

local await = ev.await

local KIB, FIELDS = ("x"):rep(1024), { q = "fish & chips", page = 2, tag = { "hot", "cheap" } }
local FORM = http.encode_form(FIELDS)

local dir = folder()
dir:put("small.txt", KIB)

local function hello()
  return 200, nil, "hello"
end

local function served(handler, use)
  return function(count)
    local server <close> = http.serve({}, handler)
    use(count, ("%s:%d/small.txt"):format(server:address()))
  end
end

local function requests(handler, body)
  return served(handler, function(count, place)
    local options = { url = "http://" .. place, method = body and "POST", body = body }
    for _ = 1, count do
      assert(await(http.request(options)).status == 200)
    end
  end)
end

local function count_body(request)
  return 200, nil, tostring(#await(request.body:read_all()))
end

-- The query says how many chunks to send.
local function send_chunks(request)
  local function write(out)
    for _ = 1, tonumber(request.query.count) do
      await(out:write(KIB))
    end
  end
  return 200, nil, write
end

local function read_chunks(count, place)
  local options = { url = "http://" .. place, query = { count = count }, stream = true }
  local body <close> = await(http.request(options)).body
  for _ = 1, count do
    await(body:read_exactly(#KIB))
  end
end

local function echo_messages(request)
  return websocket.accept(request, function(ws)
    for message in ev.each(ws, "receive") do
      await(ws:send(message))
    end
  end)
end

-- stylua: ignore
return {
  close = function() local _ <close> = dir end,
  { "http.serve, close", 200, repeated(function() await(http.serve({}, hello):close()) end) },
  { "http.request", 1e3, requests(hello) },
  { "http.request, a body of a KiB", 1e3, requests(count_body, KIB) },
  { "http.request, a streamed KiB", 4e3, served(send_chunks, read_chunks) },
  { "http.client, a first request", 100, served(hello, function(count, place)
    for _ = 1, count do
      local client <close> = http.client {}
      await(client:request("http://" .. place))
    end
  end) },
  { "http.router, a request", 1e3, requests(http.router { ["GET /:name"] = hello }) },
  { "http.files, a request", 1e3, requests(http.files(dir.path)) },
  { "http.encode_form", 1e4, repeated(function() http.encode_form(FIELDS) end) },
  { "http.decode_form", 1e4, repeated(function() http.decode_form(FORM) end) },
  { "websocket.connect, close", 100, served(echo_messages, function(count, place)
    for _ = 1, count do await(await(websocket.connect("ws://" .. place)):close()) end
  end) },
  { "WebSocket round trip", 1e3, served(echo_messages, function(count, place)
    local ws = await(websocket.connect("ws://" .. place))
    for _ = 1, count do
      ws:send "x"
      await(ws:receive())
    end
    await(ws:close())
  end) },
}
