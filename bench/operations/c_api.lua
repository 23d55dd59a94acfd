-- The calls of evloop.h, made by bench/c_api.c.

local c_api = require "bench.c_api"
local ev = require "evloop"
local repeated = require("support.operating").repeated

local await = ev.await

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
  { "C: unlock, lock", 2e4, c_api.relock, main_only = true, needs_thread = true },
}
