-- evloop inside cqueues, where one coroutine watches the backend descriptor.
local cqueues = require "cqueues"
local ev = require "evloop"

local queue = cqueues.new()

local function cqueues_sleep(ms)
  local rung = ev.promise()
  queue:wrap(function()
    cqueues.sleep(ms / 1000)
    rung:resolve()
  end)
  return rung
end

local task = ev.spawn(function()
  ev.await(cqueues_sleep(20))
  print "cqueues' timer"
  ev.await(ev.sleep(20))
  print "evloop's timer"
end)

queue:wrap(function()
  local fd = assert(ev.backend_fd(), "this build has no backend descriptor")
  while task:state() == "pending" do
    cqueues.poll { pollfd = fd, events = "r" }
    ev.step()
  end
end)

assert(queue:loop())
