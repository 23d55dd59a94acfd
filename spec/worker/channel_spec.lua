-- What worker.channel does across threads. spec/sync/channel_spec.lua has the rest.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sys = require "sys"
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
    for _, capacity in ipairs { 0, 2, 50, false } do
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

    it("reports a message that cannot be given back", function()
      local reports <close>, channel = helpers.collect_reports(), worker.channel()
      package.loaded.passing = { file = io.stdout }
      channel:send(package.loaded.passing)
      local gate = ev.promise()
      local wait = ev.spawn(failure_of, ev.await_all { channel:receive(), gate })
      package.loaded.passing = nil
      gate:reject "no"
      await(wait)
      ev.run()
      assert.equal(1, #reports)
      assert.matches("a message is lost.*file handle", reports[1].err)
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
      channel:send "not awaited"
      local received = await(w:work(function()
        channel:close()
        return drain(channel)
      end))
      assert.equal("closed", await(waiting).code)
      assert.equal("closed", failure_of(channel:send "late").code)
      assert.same({ "kept", "not awaited" }, received)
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

    it("refuses what cannot be copied", function()
      local channel = worker.channel()
      assert.matches("coroutine", failure_of(channel.send, channel, coroutine.create(print)))
      assert.matches("file handle", failure_of(channel.try_send, channel, io.stdout))
    end)
  end)
end)

describe("worker channels that hold each other", function()
  local BALLAST = 4 << 20

  --- Returns the first of `length` channels. Each holds the next, and the first then the ballast.
  local function ring(length)
    local first = worker.channel()
    local last = first
    for _ = 2, length do
      local channel = worker.channel()
      last:send { channel }
      last = channel
    end
    last:send { first }
    first:send(("x"):rep(BALLAST))
    return first
  end

  local function collect()
    for _ = 1, 3 do
      collectgarbage()
    end
  end

  --- Calls `litter` a few times, and expects none of its ballast to stay.
  local function assert_freed(litter)
    local _ <close> = worker.channel() -- the end of the last one in use would free the others
    collect()
    local before = sys.heap_bytes and sys.heap_bytes()
    for _ = 1, 4 do
      litter()
    end
    collect()
    if before then
      assert.is_true(sys.heap_bytes() - before < BALLAST / 2)
    end
  end

  local function assert_whole(first, length)
    local channel = first
    for _ = 1, length do
      channel = await(channel:receive())[1]
    end
    assert.equal(BALLAST, #await(channel:receive()))
  end

  helpers.each_mode(function()
    for _, length in ipairs { 1, 2, 3, 50, 1000 } do
      it(("are freed in a ring of %d"):format(length), function()
        assert_freed(function()
          ring(length)
        end)
      end)

      it(("live while a message holds their ring of %d, and no longer"):format(length), function()
        assert_freed(function()
          local holder = worker.channel()
          holder:send(ring(length))
          holder:send(ring(length))
          collect()
          assert_whole(await(holder:receive()), length)
        end)
      end)
    end

    it("are freed when each holds all, and leave alone one that is in use", function()
      local kept = worker.channel()
      assert_freed(function()
        local all = { ring(1), ring(2), ring(3), kept }
        for index = 1, 3 do
          all[index]:send(all)
        end
      end)
      kept:send "whole"
      assert.equal("whole", await(kept:receive()))
    end)

    it("live while a queued job holds them, and go when it is cancelled", function()
      assert_freed(function()
        local w <close>, gate = loop:create_worker(), worker.channel()
        w:work(drain, gate)
        local cancelled = w:work(print, ring(2))
        local job = w:work(function(first)
          return #await(await(await(first:receive())[1]:receive())[1]:receive())
        end, ring(2))
        collect()
        cancelled:cancel()
        gate:close()
        assert.equal(BALLAST, await(job))
      end)
    end)

    it("are freed when the threads that shared them have ended", function()
      assert_freed(function()
        local pool <close>, shared = worker.pool(3), ring(1)
        await(pool:map({ 1, 2, 3, 4, 5, 6 }, function()
          for _ = 1, 20 do
            local own = worker.channel()
            own:send { own, shared }
            shared:send { own }
            collectgarbage()
          end
        end))
      end)
    end)
  end)
end)
