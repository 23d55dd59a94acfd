-- Two tasks pass a counter back and forth, through a new promise each hop.

local meter = require "support.meter"

local HOPS = 400000

local workload = { unit = "ns a hop" }

local function measure(play)
  local count
  local cost = meter.elapsed_ns(HOPS, function()
    count = play()
  end)
  assert(count == HOPS, "wrong count")
  return cost
end

function workload.evloop()
  local ev = require "evloop"
  local promise, resolve, await = ev.promise, ev.resolve, ev.await
  local inbox = { promise(), promise() }

  local function player(me, other)
    local count
    for _ = 1, HOPS // 2 do
      count = await(inbox[me]) + 1
      inbox[me] = promise()
      resolve(inbox[other], count)
    end
    return count
  end

  return measure(function()
    return ev.run(function()
      ev.spawn(player, 1, 2)
      resolve(inbox[1], 0)
      return player(2, 1)
    end)
  end)
end

function workload.luv()
  local tasks = require "support.luv_tasks"
  local promise, settle, await = tasks.promise, tasks.settle, tasks.await
  local inbox = { promise(), promise() }

  local function player(me, other)
    local count
    for _ = 1, HOPS // 2 do
      count = await(inbox[me]) + 1
      inbox[me] = promise()
      settle(inbox[other], true, count)
    end
    return count
  end

  return measure(function()
    return tasks.run(function()
      tasks.spawn(player, 1, 2)
      settle(inbox[1], true, 0)
      return player(2, 1)
    end)
  end)
end

function workload.cqueues()
  local cqueues, promises = require "cqueues", require "cqueues.promise"
  local promise, set, get = promises.new, promises.set, promises.get
  local inbox = { promise(), promise() }

  local function player(me, other)
    for _ = 1, HOPS // 2 do
      local count = get(inbox[me]) + 1
      inbox[me] = promise()
      set(inbox[other], true, count)
    end
  end

  return measure(function()
    set(inbox[1], true, 0)
    assert(cqueues.new():wrap(player, 1, 2):wrap(player, 2, 1):loop())
    return get(inbox[1])
  end)
end

return workload
