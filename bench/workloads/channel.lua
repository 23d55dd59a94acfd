-- A producer hands messages to a consumer, and waits for each to be taken.

local meter = require "support.meter"

local MESSAGES = 400000

local workload = { unit = "ns a message" }

local function measure(hand_over)
  local sum
  local cost = meter.elapsed_ns(MESSAGES, function()
    sum = hand_over()
  end)
  assert(sum == MESSAGES * (MESSAGES + 1) // 2, "wrong sum")
  return cost
end

function workload.evloop()
  local ev = require "evloop"
  local await, channel = ev.await, require("evloop.sync").channel(0)

  local function produce()
    for number = 1, MESSAGES do
      await(channel:send(number))
    end
  end

  return measure(function()
    return ev.run(function()
      ev.spawn(produce)
      local sum = 0
      for _ = 1, MESSAGES do
        sum = sum + await(channel:receive())
      end
      return sum
    end)
  end)
end

function workload.cqueues()
  local cqueues, condition = require "cqueues", require "cqueues.condition"
  local filled, emptied = condition.new(), condition.new()
  local slot, sum = nil, 0

  local function produce()
    for number = 1, MESSAGES do
      while slot do
        emptied:wait()
      end
      slot = number
      filled:signal(1)
    end
  end

  local function consume()
    for _ = 1, MESSAGES do
      while not slot do
        filled:wait()
      end
      sum, slot = sum + slot, nil
      emptied:signal(1)
    end
  end

  return measure(function()
    assert(cqueues.new():wrap(produce):wrap(consume):loop())
    return sum
  end)
end

return workload
