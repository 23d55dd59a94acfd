-- A small service on loopback, with notes in Redis, events, a chat and static files:
--   lua service.lua [--every-core] [PORT [REDIS_PORT_OR_SOCKET]]
-- It needs dkjson and a Redis server. SIGTERM or Ctrl-C lets the requests finish, and ends it.
-- This file starts and stops it, and service/app.lua has the routes.
local here = arg[0]:match "^.*/" or "./"
package.path = here .. "?.lua;" .. package.path

local app = require "service.app"
local ev = require "evloop"
local signal = require "evloop.signal"
local worker = require "evloop.worker"
local await = ev.await

local every_core = arg[1] == "--every-core"
local port, redis, extra = table.unpack(arg, every_core and 2 or 1)
local settings = {
  port = tonumber(port or 8080),
  reuse_port = every_core,
  redis = redis or 6379,
  public = here .. "service/public",
}
if not settings.port or extra then
  io.stderr:write("usage: service.lua [--every-core] [PORT [REDIS_PORT_OR_SOCKET]]\n")
  os.exit(2)
end

local signals <close> = signal.watch { "INT", "TERM" }
local listening, stop = worker.channel(), worker.channel()
local pool <close> = every_core and worker.pool()

-- Each thread has a listener of its own. With port 0 the first picks a free one for all.
local servers = {}
for number = 1, pool and pool.size or 1 do
  servers[number] = pool and pool:work(app.serve, settings, listening, stop)
    or ev.spawn(app.serve, settings, listening, stop)
  settings.port = await(ev.race { listening:receive(), servers[number] })
end
app.log(("listening on 127.0.0.1:%d with %d threads"):format(settings.port, #servers))

local ended = ev.await_all(servers)
await(ev.race { signals:receive(), ended })
app.log "stopping"
stop:close()
await(ended)
app.log "stopped"
