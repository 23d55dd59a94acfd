-- What the soak's activities share, and what stays open from its first round to its last.

local ev = require "evloop"
local fs = require "evloop.fs"
local http = require "evloop.http"
local net = require "evloop.net"
local process = require "evloop.process"
local sys = require "sys"
local tls = require "evloop.tls"
local worker = require "evloop.worker"

local await, random = ev.await, math.random

local fixtures = {}

local kept = {}

--- Returns `resource`, which `fixtures.close` will close.
function fixtures.keep(resource)
  kept[#kept + 1] = resource
  return resource
end

function fixtures.close()
  while #kept > 0 do
    local _ <close> = table.remove(kept)
  end
end

fixtures.pool = fixtures.keep(worker.pool(2))

-- The threads for file calls start as they are needed. With all 16 started, any more is a leak.
local full = sys.thread_count() + 16
while ev.build.threads and sys.thread_count() < full do
  local calls = {}
  for index = 1, 100 do
    calls[index] = fs.read_file "docs/api.md"
  end
  await(ev.await_all(calls))
end

local dir = await(fs.temp_dir())

function fixtures.path(name)
  return dir .. "/" .. name
end

function fixtures.remove_files()
  os.execute(("rm -rf '%s'"):format(dir))
end

function fixtures.run(command)
  local exit = await(process.run(command))
  assert(exit.code == 0, exit.stderr)
end

local PEM = fixtures.path "identity.pem"

-- stylua: ignore
fixtures.run {
  "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
  "-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", PEM, "-out", PEM,
}

fixtures.CLIENT_TLS = { ca_file = PEM }

function fixtures.coin()
  return random(2) == 1
end

--- Starts a server on loopback, and returns a function that connects to it.
function fixtures.serve(handler)
  local listener = fixtures.keep(net.listen())
  listener:serve(handler)
  return function()
    return await(net.connect(listener:address()))
  end
end

--- Starts an HTTP server with TLS and one without. Returns a function that gives the URL of either,
--- with `scheme` or its secure form.
function fixtures.serve_http(scheme, handler)
  local plain = fixtures.keep(http.serve({}, handler))
  local secure = fixtures.keep(http.serve({ tls = { certificate = PEM } }, handler))
  return function()
    local server = fixtures.coin() and plain or secure
    return ("%s%s://%s:%d"):format(scheme, server == secure and "s" or "", server:address())
  end
end

--- Shakes hands as the server.
function fixtures.accept_tls(stream)
  return await(tls.wrap(stream, { server = true, certificate = PEM }))
end

--- Shakes hands as the client, and often resumes a session.
function fixtures.start_tls(stream)
  local options = { host = "127.0.0.1", ca_file = PEM, resume = random(4) > 1 }
  return await(tls.wrap(stream, options))
end

--- Awaits a promise for a moment at most. Returns whether it was in time, and its result or error.
function fixtures.briefly(promise)
  local ok, result = pcall(await, ev.timeout(promise, random() * 2))
  assert(ok or result.code == "timeout", result)
  return ok, result
end

function fixtures.write_in_pieces(stream, bytes)
  local position = 1
  while position <= #bytes do
    local size = random(#bytes // 2 + 1)
    await(stream:write(bytes:sub(position, position + size - 1)))
    await(ev.sleep(0))
    position = position + size
  end
end

--- Reads to the end with reads that keep timing out, which must lose nothing.
function fixtures.read_impatiently(stream)
  local parts = {}
  while true do
    local ok, chunk = fixtures.briefly(stream:read(random(60000)))
    if not ok then
      chunk = await(stream:read())
    end
    if not chunk then
      return table.concat(parts)
    end
    parts[#parts + 1] = chunk
  end
end

--- Sends bytes to an echo of any kind, which must return them, and closes the stream.
function fixtures.round_trip(stream, bytes)
  local _ <close> = stream
  local writer = ev.spawn(function()
    fixtures.write_in_pieces(stream, bytes)
    await(stream:shutdown())
  end)
  local echo = fixtures.read_impatiently(stream)
  await(writer)
  return echo
end

return fixtures
