-- Jobs, and what crosses threads.

local ev = require "evloop"
local net = require "evloop.net"
local operating = require "support.operating"
local worker = require "evloop.worker"

local await = ev.await
local list, repeated, same = operating.list, operating.repeated, operating.same

local pool, idler = worker.pool(1), worker.current():create_worker { thread = false }

-- stylua: ignore
return {
  close = function() await(ev.await_all { pool:close(), idler:close() }) end,
  { "job on the loop", 1e4, repeated(function(n) await(worker.current():work(same, n)) end) },
  { "job on idle time", 1e4, repeated(function(n) await(idler:work(same, n)) end) },
  { "job on a thread", 2e3, repeated(function(n) await(pool:work(same, n)) end) },
  { "delegate", 2e3, repeated(function(n) await(worker.current():delegate(n, pool)) end) },
  { "pool:map, an item", 1e4, function(count) await(pool:map(list(count, same), same)) end },
  { "a record, there and back", 1e4, function(count)
    await(pool:work(same, list(count, function(n) return { id = n, name = "n" .. n } end)))
  end },
  { "a stream, there and back", 2e3, function(count)
    local listener <close> = net.listen()
    local stream = await(net.connect(listener:address()))
    for _ = 1, count do stream = await(pool:work(same, stream)) end
    stream:abort()
  end },
  { "a listener, there and back", 1e3, function(count)
    local listener = net.listen()
    for _ = 1, count do listener = await(pool:work(same, listener)) end
    listener:close()
  end },
  { "worker.channel, one of many receivers", 2e3, function(count)
    local channel = worker.channel()
    operating.crowd(count, channel.receive, channel)
  end },
  { "create_worker, close", 10, repeated(function()
    await(worker.current():create_worker():close())
  end) },
  { "worker.channel, a message", 2e4, function(count)
    local channel = worker.channel(1000)
    pool:work(function() for n = 1, count do await(channel:send(n)) end end)
    for _ = 1, count do await(channel:receive()) end
  end },
}
