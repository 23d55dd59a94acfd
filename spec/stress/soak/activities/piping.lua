-- `pipe_to` between sockets, files, children and TLS.

local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local ledger = require "spec.stress.soak.ledger"
local fs = require "evloop.fs"
local process = require "evloop.process"

local await, random = ev.await, math.random

local PATH = fixtures.path "piped"
await(fs.write_file(PATH, ledger.NOISE))

-- The first attempt often times out, and the second must go on from the very next byte.
local function relay(source, destination)
  local ok, result = fixtures.briefly(source:pipe_to(destination))
  local count = ok and result or result.count + await(source:pipe_to(destination))
  await(destination:shutdown())
  return count
end

local function relay_both_ways(near, input, output)
  local counts = await(ev.await_all { ev.spawn(relay, near, input), ev.spawn(relay, output, near) })
  assert(counts[1] == counts[2], "pipe_to has miscounted")
end

local connect_echo = fixtures.serve(function(stream)
  relay(stream, stream)
end)

local function proxy(stream)
  local upstream <close> = connect_echo()
  relay_both_ways(stream, upstream, upstream)
end

local connect_proxy = fixtures.serve(proxy)

local connect_tls_proxy = fixtures.serve(function(stream)
  proxy(fixtures.accept_tls(stream))
end)

local connect_cat = fixtures.serve(function(stream)
  local cat <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
  relay_both_ways(stream, cat.stdin, cat.stdout)
end)

local activities = {}

function activities.proxy()
  local stream = fixtures.coin() and connect_proxy() or fixtures.start_tls(connect_tls_proxy())
  ledger.received("pipe_to, proxy", fixtures.round_trip(stream, ledger.sent "pipe_to, proxy"))
end

function activities.child()
  ledger.received(
    "pipe_to, child",
    fixtures.round_trip(connect_cat(), ledger.sent "pipe_to, child")
  )
end

function activities.file()
  local file <close>, offset = await(fs.open(PATH)), random(0, #ledger.NOISE - 1)
  local stream <close> = connect_echo()
  await(file:seek("set", offset))
  local piping = ev.spawn(relay, file, stream)
  ledger.sent("pipe_to, file", ledger.NOISE:sub(offset + 1))
  ledger.received("pipe_to, file", fixtures.read_impatiently(stream))
  assert(await(piping) == #ledger.NOISE - offset, "pipe_to has miscounted")
end

return activities
