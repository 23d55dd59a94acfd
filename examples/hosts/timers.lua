-- A script for the libuv and GLib hosts: a task waits for a timer of each loop.
-- luacheck: read globals after quit
local ev = require "evloop"

ev.spawn(function()
  local rung = ev.promise()
  after(20, function()
    rung:resolve "the host's timer"
  end)
  print(ev.await(rung))
  ev.await(ev.sleep(20))
  print "evloop's timer"
end):finally(quit)
