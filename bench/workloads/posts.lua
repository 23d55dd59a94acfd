-- Another thread sends numbers to a Lua function, as fast as it can. The peer is libuv from C: a
-- uv_async_t and a queue under a mutex.

local meter = require "support.meter"

local POSTS = 4000000

local workload = { unit = "ns a post" }

local function measure(run, on_last)
  local received = 0
  local function receive(number)
    received = received + 1
    if number == POSTS then
      on_last()
    end
  end
  local cost = meter.elapsed_ns(POSTS, function()
    run(POSTS, receive)
  end)
  assert(received == POSTS, "wrong count")
  return cost
end

function workload.evloop()
  local ev, post = require "evloop", require("bench.embedding").post_with_evloop
  local done = ev.promise()
  return measure(function(...)
    post(...)
    ev.await(done)
  end, function()
    done:resolve()
  end)
end

function workload.luv()
  return measure(require("bench.embedding").post_with_libuv, function() end)
end

return workload
