-- Jobs, and streams that move to workers and back.

local ev = require "evloop"
local fixtures = require "spec.stress.soak.fixtures"
local ledger = require "spec.stress.soak.ledger"
local worker = require "evloop.worker"

local await, pool = ev.await, fixtures.pool

local function echo_rest(stream)
  local _ <close> = stream
  await(stream:pipe_to(stream))
end

-- The server has read a line, so a stream often moves with unread bytes in its buffer.
local WAYS = {
  function(stream)
    await(pool:work(echo_rest, stream))
  end,
  function(stream)
    echo_rest(await(pool:work(function(moved)
      await(moved:write(await(moved:read(1))))
      await(moved:flush())
      return moved
    end, stream)))
  end,
  function(stream)
    local channel = worker.channel(math.random(0, 1))
    local job = pool:work(function()
      echo_rest(await(channel:receive()))
    end)
    await(channel:send(stream))
    await(job)
  end,
}

local connect_mover = fixtures.serve(function(stream)
  WAYS[tonumber(await(stream:read_line()))](stream)
end)

local activities = {}

function activities.moved_stream()
  local stream = connect_mover()
  stream:write(math.random(#WAYS), "\n")
  ledger.received("moved stream", fixtures.round_trip(stream, ledger.sent "moved stream"))
end

function activities.job()
  local idle = pool:work(function()
    await(ev.sleep(60000))
  end)
  await(ev.sleep(math.random()))
  idle:cancel()
  ledger.received("job", await(pool:work(string.reverse, ledger.sent "job")):reverse())
end

return activities
