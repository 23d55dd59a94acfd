-- The HTTP server and client, plain and with TLS.

local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local ledger = require "spec.stress.soak.ledger"
local fs = require "evloop.fs"
local http = require "evloop.http"

local await, random, NOISE = ev.await, math.random, ledger.NOISE

-- The server keeps the small one in memory, and sends the large one from the disk.
local FILES = { small = NOISE:sub(1, 5000), large = NOISE }
await(fs.mkdir(fixtures.path "site"))
for name, content in pairs(FILES) do
  await(fs.write_file(fixtures.path("site/" .. name), content))
end

--- One of the kinds of body that hold these bytes.
local function as_body(bytes)
  return fixtures.coin() and bytes or function(out)
    fixtures.write_in_pieces(out, bytes)
  end
end

local function on_close(fn)
  return setmetatable({}, { __close = fn })
end

local arrivals = {}

local handler = http.router {
  ["GET /files/*"] = http.files(fixtures.path "site"),
  ["GET /download"] = function()
    return 200, {}, as_body(ledger.sent "http, download")
  end,
  ["POST /upload"] = function(request)
    ledger.received("http, upload", fixtures.read_impatiently(request.body))
    return 204
  end,
  ["POST /echo"] = function(request)
    return 200, {}, request.body
  end,
  ["GET /endless"] = function()
    return 200,
      {},
      function(out)
        local _ <close> = on_close(function()
          ledger.received("http, left a reply", "")
        end)
        while true do
          await(out:write(NOISE))
          await(ev.sleep(1))
        end
      end
  end,
  ["POST /unfinished/:id"] = function(request)
    local size = tonumber(request.query.size)
    ledger.received("http, left an upload", await(request.body:read_exactly(size)))
    arrivals[request.params.id]:resolve()
    await(request.body:read_all())
    error "half an upload has passed for a whole one"
  end,
}

local some_origin = fixtures.serve_http("http", handler)

local requests = {}

function requests.download(send)
  local response = await(send("/download", { stream = true }))
  local body <close> = response.body
  ledger.received("http, download", fixtures.read_impatiently(body))
end

function requests.upload(send)
  assert(await(send("/upload", { body = as_body(ledger.sent "http, upload") })).status == 204)
end

function requests.echo(send)
  local response = await(send("/echo", { body = as_body(ledger.sent "http, echo") }))
  ledger.received("http, echo", response.body)
end

function requests.file(send)
  local name = fixtures.coin() and "small" or "large"
  local first = fixtures.coin() and random(#FILES[name])
  local headers = { range = first and ("bytes=%d-"):format(first - 1) or nil }
  ledger.sent("http, file", FILES[name]:sub(first or 1))
  ledger.received("http, file", await(send("/files/" .. name, { headers = headers })).body)
end

local function leave_after_some(response)
  local body <close>, size = response.body, random(#NOISE // 2)
  assert(await(body:read_exactly(size)) == NOISE:sub(1, size), "the start of a reply differs")
end

local departures = {
  function(send)
    ledger.sent("http, left a reply", "")
    leave_after_some(await(send("/endless", { stream = true })))
  end,
  function(send)
    leave_after_some(await(send("/files/large", { stream = true })))
  end,
  function(send)
    local bytes, arrival = ledger.sent "http, left an upload", ev.promise()
    local id = ("%p"):format(arrival)
    arrivals[id] = arrival
    local upload = send("/unfinished/" .. id, {
      query = { size = #bytes },
      body = function(out)
        await(out:write(bytes))
        await(ev.promise())
      end,
    })
    assert(await(ev.first { arrival, upload }) == 1, "half an upload was answered")
    arrivals[id] = nil
    upload:cancel()
  end,
}

local activities = {}

-- Its requests share a connection, which it leaves in the middle of the last one.
function activities.visit()
  local client <close> = http.client { tls = fixtures.CLIENT_TLS, proxy = false }
  local origin = some_origin()
  local function send(path, options)
    options.url = origin .. path
    return client:request(options)
  end
  for _, request in pairs(requests) do
    request(send)
  end
  departures[random(#departures)](send)
end

return activities
