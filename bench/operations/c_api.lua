-- The calls of evloop.h, made by bench/c_api.c and, for streams, by spec/support/framing.c.

local c_api = require "bench.c_api"
local ev = require "evloop"
local framing = require "framing"
local operating = require "support.operating"
local sync = require "evloop.sync"

local await, connected, repeated = ev.await, operating.connected, operating.repeated

local FRAME = ("s1"):pack(("x"):rep(39))

local function fed_frames(count, near, far)
  local channel = sync.channel()
  local feeding = ev.spawn(function()
    while await(framing.feed(channel, far)) do
      await(ev.sleep(0)) -- a frame has come before its receiver
    end
  end)
  for _ = 1, count do
    near:write(FRAME)
    await(channel:receive())
  end
  feeding:cancel()
end

-- stylua: ignore
return {
  { "C: step, idle", 1e5, c_api.steps, main_only = true },
  { "C: await sleep(0)", 1e5, repeated(function() c_api.await(ev.sleep(0)) end), main_only = true },
  { "C: promise, settle", 5e4, repeated(function() await(c_api.settled_here()) end) },
  { "C: settle from a thread", 2e3, function(count)
    c_api.start_settler()
    for _ = 1, count do await(c_api.settled_there()) end
    c_api.stop_settler()
  end },
  { "C: post", 1e5, function(count)
    c_api.posts(count)
    await(c_api.settled_here())
  end },
  { "C: stream wait, consume", 2e4, connected(function(count, near, far)
    near:write(FRAME:rep(count))
    for _ = 1, count do
      await(framing.wait(#FRAME, far))
      framing.consume(#FRAME, far)
    end
  end) },
  { "C: stream write, 40 bytes", 1e4, connected(function(count, near, far)
    local all = ev.spawn(await, far:read_exactly(count * #FRAME))
    for _ = 1, count do await(framing.write(FRAME, "", nil, near)) end
    await(all)
  end) },
  { "C: stream feed, a message", 1e3, connected(fed_frames) },
  { "C: a layer, a KiB through it", 1e3, connected(function(count, near, far)
    local out <close> = framing.frames(near, "w")
    out:write(("x"):rep(count * 1024))
    local layer <close> = framing.frames(far, "r")
    await(layer:read_exactly(count * 1024))
  end) },
  { "C: unlock, lock", 2e4, c_api.relock, main_only = true, needs_thread = true },
}
