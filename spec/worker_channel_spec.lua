local ev = require "evloop"
local helpers = require "spec.support.helpers"
local worker = require "evloop.worker"

local await, failure_of, loop = ev.await, helpers.failure_of, worker.current()

local SENDERS, EACH = 3, 300

local function drain(channel)
  local list = {}
  while true do
    local message = await(channel:receive())
    if message == nil then
      return list
    end
    list[#list + 1] = message
  end
end

local function send_all(channel, sender)
  for number = 1, EACH do
    await(channel:send { sender, number })
  end
end

--- Runs senders and receivers, each on a worker of its own, and one more receiver here. Returns
--- what each receiver got, having checked that every message arrived once.
local function exchange(capacity, send, receive)
  local channel, workers, senders = worker.channel(capacity), {}, {}
  local receivers = { ev.spawn(receive, channel) }
  for index = 1, SENDERS do
    workers[index], workers[SENDERS + index] = loop:create_worker(), loop:create_worker()
    senders[index] = workers[index]:work(send, channel, index)
    receivers[index + 1] = workers[SENDERS + index]:work(receive, channel)
  end
  await(ev.await_all(senders))
  channel:close()
  local lists, seen, count = await(ev.await_all(receivers)), {}, 0
  for _, w in ipairs(workers) do
    await(w:close())
  end
  for _, list in ipairs(lists) do
    for _, message in ipairs(list) do
      local key = table.concat(message, " ")
      assert(not seen[key], "a message arrived twice")
      seen[key], count = true, count + 1
    end
  end
  assert.equal(SENDERS * EACH, count)
  return lists
end

describe("worker.channel", function()
  helpers.each_mode(function()
    for _, capacity in ipairs { 2, 50, false } do
      it(("gives each message to one receiver, in order (capacity %s)"):format(capacity), function()
        for _, list in ipairs(exchange(capacity or nil, send_all, drain)) do
          local last = {}
          for _, message in ipairs(list) do
            assert.is_true(message[2] > (last[message[1]] or 0))
            last[message[1]] = message[2]
          end
        end
      end)
    end

    it("loses nothing to races and time-outs", function()
      local function send(channel, sender)
        for number = 1, EACH do
          repeat
          until pcall(await, ev.timeout(channel:send { sender, number }, number % 3 * 0.05))
        end
      end
      local function receive(channel)
        local list = {}
        while true do
          local ok, message
          if #list % 2 == 0 then
            ok, message = pcall(await, ev.timeout(channel:receive(), 0.05))
          else
            ok, message = pcall(await, ev.race { channel:receive(), channel:receive() })
          end
          if ok and message == nil then
            return list
          end
          list[#list + 1] = ok and message or nil
        end
      end
      exchange(8, send, receive)
    end)

    it("takes a message back from an await_all that does not deliver", function()
      local channel = worker.channel()
      channel:send { "first" }
      channel:send { "second" }
      local both = ev.await_all { channel:receive(), ev.promise() }
      assert.equal("timeout", failure_of(ev.timeout(both, 5)).code)
      channel:close()
      assert.same({ { "first" }, { "second" } }, drain(channel))
    end)

    it("holds a sender back until there is room, and drops a cancelled send", function()
      local w <close>, channel = loop:create_worker(), worker.channel(1)
      await(channel:send(1))
      local cancelled, waiting = channel:send(2), channel:send(3)
      await(ev.sleep(5))
      assert.equal("pending", waiting:state())
      cancelled:cancel()
      local job = w:work(drain, channel)
      await(waiting)
      channel:close()
      assert.same({ 1, 3 }, await(job))
    end)

    it("closes for every thread, and keeps what it holds", function()
      local w <close>, channel = loop:create_worker(), worker.channel(1)
      await(channel:send "kept")
      local waiting = ev.spawn(failure_of, channel:send "refused")
      await(w:work(function()
        channel:close()
      end))
      assert.equal("closed", await(waiting).code)
      assert.equal("closed", failure_of(channel:send "late").code)
      assert.same({ "kept" }, await(w:work(drain, channel)))
    end)

    it("keeps its messages when a waiting receiver is killed", function()
      local w, channel, news = loop:create_worker(), worker.channel(), worker.channel()
      w:work(function()
        news:send(true)
        await(channel:receive())
      end)
      await(news:receive())
      await(w:kill())
      channel:send "kept"
      assert.equal("kept", await(channel:receive()))
    end)

    it("carries channels", function()
      local w <close>, requests, replies = loop:create_worker(), worker.channel(), worker.channel()
      w:work(function()
        await(requests:receive()).reply:send "answer"
      end)
      requests:send { reply = replies }
      assert.equal("answer", await(replies:receive()))
    end)

    it("refuses nil, what cannot be copied, and a bad capacity", function()
      local channel = worker.channel()
      assert.matches("cannot send nil", failure_of(channel.send, channel, nil))
      assert.matches("coroutine", failure_of(channel.send, channel, coroutine.create(print)))
      assert.matches("capacity", failure_of(worker.channel, 0))
    end)
  end)
end)
