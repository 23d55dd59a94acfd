-- For the host failing_allocator: a little of everything, with no error caught.
local in_background, resolved, post = ...
local ev = require "evloop"
local net = require "evloop.net"
local sync = require "evloop.sync"

local await = ev.await

if in_background then
  ev.event_loop_start()
end

local double = ev.async(function(number)
  await(ev.sleep(0.01))
  return number * 2, "twice"
end)
assert(await(ev.await_all { double(1), double(2):next(tostring) })[2] == "4")
assert(await(ev.race { ev.promise(), ev.timeout(double(3), 60000) }) == 6)
assert(await(ev.map({ 1, 2 }, double, { limit = 1 }))[2] == 4)

local channel = sync.channel()
await(ev.group(function(group)
  group:spawn(function()
    await(channel:send { "parcel" })
  end)
  group:spawn(function()
    assert(await(channel:receive())[1] == "parcel")
  end)
  group:spawn(await, ev.sleep(60000)):cancel()
end))

do
  local listener <close> = net.listen { host = "127.0.0.1", port = 0 }
  local client <close> = await(net.connect(listener:address()))
  local server <close> = await(listener:accept())
  local echo = ev.spawn(function()
    await(server:write(await(server:read_line()), "\n"))
  end)
  await(client:write "hello\n")
  await(echo)
  assert(await(client:read_line()) == "hello")
end

post()
assert(select(2, await(resolved())) == "C code")

-- These are left for closing.
post()
resolved()
ev.spawn(await, ev.sleep(60000)):unref()
