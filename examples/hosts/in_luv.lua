-- evloop inside luv's loop, which watches the backend descriptor.
local ev = require "evloop"
local uv = require "luv"

local watch = uv.new_poll((assert(ev.backend_fd(), "this build has no backend descriptor")))
watch:start("r", function()
  ev.step()
end)

local function luv_sleep(ms)
  local rung, timer = ev.promise(), uv.new_timer()
  timer:start(ms, 0, function()
    timer:close()
    rung:resolve()
  end)
  return rung
end

ev.spawn(function()
  ev.await(luv_sleep(20))
  print "luv's timer"
  ev.await(ev.sleep(20))
  print "evloop's timer"
  watch:close()
end)

uv.run()
