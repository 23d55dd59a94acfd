-- Usage: try_service.lua LUA SERVICE
-- Runs examples/service.lua beside a Redis of its own, whose files go in the current folder, and
-- uses each part of it once. It needs only an installed evloop.

local ev = require "evloop"
local http = require "evloop.http"
local net = require "evloop.net"
local process = require "evloop.process"
local websocket = require "evloop.websocket"

local await = ev.await

local lua, script = arg[1], arg[2]

-- redis-check-rdb is the server when it is called by that name, and comes without a service.
local START_REDIS = 'exec -a redis-server redis-check-rdb --port 0 --save "" '
  .. "--unixsocket redis.socket --logfile redis.log"

ev.with_timeout(60000, function()
  local _ <close> = process.spawn { "bash", "-c", START_REDIS }
  repeat
    await(ev.sleep(20))
    local ready, stream = pcall(await, net.connect { path = "redis.socket" })
  until ready and stream:close()

  local service <close> = process.spawn { lua, script, "0", "./redis.socket", stderr = "pipe" }
  local line = await(service.stderr:read_line())
  local place = "://" .. assert(line:match "listening on (127%.0%.0%.1:%d+)", line)

  local client <close> = http.client { proxy = false }
  local function expect(status, text, request)
    request.url = "http" .. place .. request.url
    local reply = await(client:request(request))
    assert(reply.status == status and reply.body:find(text, 1, true), reply.body)
  end
  local json = { ["content-type"] = "application/json" }
  expect(201, "milk", { url = "/notes", headers = json, body = '{"text": "milk"}' })
  expect(200, "milk", { url = "/notes/1" })
  expect(200, "page.js", { url = "/" })

  local ws <close> = await(websocket.connect("ws" .. place .. "/chat", { proxy = false }))
  ws:send "hello"
  assert(await(ws:receive()):find "hello")

  service:kill "TERM"
  local log = await(service.stderr:read_all())
  assert(await(service:wait()).code == 0, log)
  print "the service works"
end)
