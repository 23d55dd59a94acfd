-- Groups, maps, channels, locks and pools.

local ev = require "evloop"
local operating = require "support.operating"
local sync = require "evloop.sync"

local await, spawn = ev.await, ev.spawn
local list, repeated = operating.list, operating.repeated
local same, wait_once = operating.same, operating.wait_once

-- stylua: ignore
return {
  { "group, a child", 1e4, function(count)
    await(ev.group(function(g) for n = 1, count do g:spawn(wait_once, n) end end))
  end },
  { "map, an item", 2e4, function(count)
    await(ev.map(list(count, same), wait_once, { limit = 16 }))
  end },
  { "channel, queued message", 5e4, function(count)
    local channel = sync.channel()
    for n = 1, count do channel:send(n) end
    for _ = 1, count do await(channel:receive()) end
  end },
  { "channel, try_send and try_receive", 5e4, function(count)
    local channel = sync.channel()
    for n = 1, count do channel:try_send(n); channel:try_receive() end
  end },
  { "channel, hand-over", 5e4, function(count)
    local channel = sync.channel(0)
    spawn(repeated(function(n) await(channel:send(n)) end), count)
    for _ = 1, count do await(channel:receive()) end
  end },
  { "channel, one of many receivers", 2e3, function(count)
    local channel = sync.channel()
    operating.crowd(count, channel.receive, channel)
  end },
  { "channel, length", 1e5, function(count)
    local channel, total = sync.channel(), 0
    for _ = 1, count do total = total + #channel end
  end },
  { "mutex", 5e4, function(count)
    local mutex = sync.mutex()
    for _ = 1, count do local _ <close> = await(mutex:acquire()) end
  end },
  { "pool, a lease", 5e4, function(count)
    local pool <close> = sync.pool { create = function() return {} end }
    for _ = 1, count do local _ <close> = await(pool:acquire()) end
  end },
  { "pool, a discarded lease", 5e3, function(count)
    local pool <close> = sync.pool { create = function() return {} end, close = same }
    for _ = 1, count do await(pool:acquire()):discard() end
  end },
  { "pool, all waiting", 2e3, function(count)
    local pool <close> = sync.pool { create = function() return {} end, close = same }
    await(ev.map(list(count, same), function()
      local _ <close> = await(pool:acquire())
      wait_once()
    end))
  end },
  { "semaphore, all waiting", 1e4, function(count)
    local semaphore = sync.semaphore(4)
    await(ev.map(list(count, same), function()
      local _ <close> = await(semaphore:acquire())
      wait_once()
    end))
  end },
}
