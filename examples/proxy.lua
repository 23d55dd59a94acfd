-- A TCP proxy on loopback: lua proxy.lua PORT TARGET_HOST TARGET_PORT [IDLE_MS]
-- SIGTERM stops it from accepting, and gives the open connections some time to end.
local ev = require "evloop"
local net = require "evloop.net"
local signal = require "evloop.signal"
local await = ev.await

local GRACE_MS = 10000

local port, target_host, target_port = tonumber(arg[1] or ""), arg[2], tonumber(arg[3] or "")
local idle_ms = tonumber(arg[4] or 60000)
if not (port and target_port and idle_ms) then
  io.stderr:write("usage: proxy.lua PORT TARGET_HOST TARGET_PORT [IDLE_MS]\n")
  os.exit(2)
end

local function log(message)
  io.stderr:write(tostring(message) .. "\n")
end

local function relay(client, server)
  local function copy(from, to)
    await(from:pipe_to(to)) -- waits for a slow reader, and so slows the sender down
    await(to:shutdown()) -- the other direction goes on
  end

  -- One clock for both directions: a download is not idle because its client is silent.
  local function fail_when_idle()
    local last_active, last_total = ev.now(), 0
    repeat
      await(ev.sleep(idle_ms / 4))
      local total = client:bytes_written() + server:bytes_written()
      if total > last_total then
        last_active, last_total = ev.now(), total
      end
    until ev.now() >= last_active + idle_ms
    error("idle for too long", 0)
  end

  await(ev.group(function(g)
    local watchdog = g:spawn(fail_when_idle)
    await(ev.await_all { g:spawn(copy, client, server), g:spawn(copy, server, client) })
    watchdog:cancel()
  end))
end

local function handle(client)
  local server <close> = await(ev.timeout(net.connect(target_host, target_port), idle_ms))
  local ok, err = pcall(relay, client, server)
  if not ok then
    log("dropped a connection: " .. err)
    client:abort()
    server:abort()
  end
end

-- A handler's failure, such as a target that is down, ends only its own connection.
ev.on_error(log)

local terminate <close> = signal.watch "TERM"
local listener = net.listen { port = port }
local serving = listener:serve(handle)
log(("listening on %s:%d"):format(listener:address()))

await(terminate:receive())
listener:close()
log "shutting down"
if not pcall(await, ev.timeout(serving, GRACE_MS)) then
  log "cut the last connections short"
end
ev.run()
