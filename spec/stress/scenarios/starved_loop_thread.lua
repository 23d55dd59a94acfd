-- For the host starved_thread: the loop thread runs out of memory at one allocation after another.
-- Tasks may fail of it, but no error may reach main code, and the loop must work afterwards.
local busy = require "spec.support.busy"
local ev = require "evloop"
local sys = require "sys"

local ration = _G.ration
local main_thread = sys.thread_id()

local function allocate_forever()
  while true do
    local sleeper = ev.spawn(ev.await, ev.sleep(0.1))
    ev.await(ev.await_all_settled { sleeper:next(tostring), ev.timeout(ev.promise(), 0.1) })
  end
end

ev.on_error(function() end)
busy.start()

local refused = 0
for blocks = 0, 40 do
  local task = ev.spawn(allocate_forever)
  ration(blocks)
  busy.work(3)
  refused = refused + ration()
  assert(sys.thread_id() == main_thread, "main code moved to another thread")
  task:cancel()
end
assert(refused > 0, "the loop thread never ran short")

local ticker <close> = busy.ticker()
ticker:spin()
print "main code went on"
