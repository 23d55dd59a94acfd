-- Timers, races and channels.

local ev = require "evloop"
local ledger = require "spec.stress.soak.ledger"
local sync = require "evloop.sync"

local await, sleep, random = ev.await, ev.sleep, math.random

local activities = {}

function activities.timers()
  local began, ms = ev.now(), random() * 3
  await(ev.race { sleep(ms), sleep(60000), ev.promise() })
  assert(ev.now() - began >= ms - 1e-6, "a timer was early")
end

function activities.channel()
  local channel = sync.channel(random(0, 3))
  await(ev.group(function(g)
    g:spawn(function()
      local _ <close> = channel
      for number = 1, 20 do
        await(channel:send(ledger.sent("channel", tostring(number))))
      end
    end)
    repeat
      local key, message = await(ev.first { channel:receive(), sleep(0) })
      local _ = message and ledger.received("channel", message)
    until key == 1 and not message
  end))
end

return activities
