-- HTTP and WebSocket. Both ends are in one loop, so a row is the cost of the two together.

local ev = require "evloop"
local folder = require "spec.support.folder"
local http = require "evloop.http"
local process = require "evloop.process"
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

local function upload(count, place)
  await(http.request { url = "http://" .. place, method = "POST", body = KIB:rep(count) })
end

local function redirect_once(request)
  if request.path == "/small.txt" then
    return 302, { location = "/moved" }
  end
  return hello()
end

-- What is sent for each size is made once, outside the best of the runs.
local packed, written = {}, {}

local function send_packed(request)
  local count = tonumber(request.query.count)
  packed[count] = packed[count] or await(process.run { "gzip", input = KIB:rep(count) }).stdout
  return 200, { ["content-encoding"] = "gzip" }, packed[count]
end

local function download(count, place)
  local reply = await(http.request { url = "http://" .. place, query = { count = count } })
  assert(#reply.body == count * #KIB)
end

local function download_file(count, place)
  if not written[count] then
    written[count] = true
    dir:put(tostring(count), KIB:rep(count))
  end
  download(count, (place:gsub("small.txt", count)))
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
  { "http.request, a KiB of one body", 100, served(count_body, upload) },
  { "http.request, a KiB of gzip", 1e3, served(send_packed, download) },
  { "http.request, redirected", 500, requests(redirect_once) },
  { "http.request, through a proxy", 500, served(hello, function(count, place)
    local options = { url = "http://localhost/", proxy = "http://" .. place:match "[^/]*" }
    for _ = 1, count do await(http.request(options)) end
  end) },
  { "http.client, a first request", 100, served(hello, function(count, place)
    for _ = 1, count do
      local client <close> = http.client {}
      await(client:request("http://" .. place))
    end
  end) },
  { "http.router, a request", 1e3, requests(http.router { ["GET /:name"] = hello }) },
  { "http.files, a request", 1e3, requests(http.files(dir.path)) },
  { "http.files, a KiB of one file", 1e3, served(http.files(dir.path), download_file) },
  { "http.resolve", 1e4, repeated(function() http.resolve("http://localhost/a/b", "../c?d") end) },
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
  { "WebSocket, a KiB there and back", 1e3, served(echo_messages, function(count, place)
    local ws = await(websocket.connect("ws://" .. place))
    ws:send(KIB:rep(count))
    await(ws:receive())
    await(ws:close())
  end) },
}
