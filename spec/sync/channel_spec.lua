local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local await, sleep, failure_of = ev.await, ev.sleep, helpers.failure_of

local function drain(channel)
  channel:close()
  local messages = {}
  while true do
    local message = await(channel:receive())
    if message == nil then
      return messages
    end
    table.insert(messages, message)
  end
end

describe("a channel", function()
  helpers.each_mode(function()
    it("holds any number of messages by default, false among them", function()
      local channel, sent = sync.channel(), { false }
      for i = 1, 1000 do
        sent[i] = i > 1 and i
        assert.equal("fulfilled", channel:send(sent[i]):state())
      end
      assert.same(sent, drain(channel))
    end)

    for _, capacity in ipairs { 0, 2 } do
      it("makes a sender wait beyond a capacity of " .. capacity, function()
        local channel = sync.channel(capacity)
        for i = 1, capacity do
          assert.equal("fulfilled", channel:send(i):state())
        end
        local send = channel:send(capacity + 1)
        assert.equal("pending", send:state())
        assert.equal(1, await(channel:receive()))
        assert.equal("fulfilled", send:state())
      end)
    end

    it("serves receivers in the order in which they wait", function()
      local channel = sync.channel()
      local first, second = channel:receive(), channel:receive()
      channel:send "a"
      channel:send "b"
      assert.equal("a", await(second))
      assert.equal("b", await(first))
    end)

    it("gives nil to those who wait when it goes out of scope", function()
      local receiver
      do
        local channel <close> = sync.channel()
        receiver = ev.spawn(await, channel:receive())
      end
      assert.same({ n = 1 }, table.pack(await(receiver)))
    end)

    it("on closing rejects the sends that are awaited, and delivers the others", function()
      local channel = sync.channel(0)
      local awaited = ev.spawn(failure_of, channel:send "awaited")
      channel:send "left"
      assert.same({ "left" }, drain(channel))
      assert.equal("closed", await(awaited).code)
    end)

    it("loses no message to a receive that timed out, lost a race or was cancelled", function()
      local channel = sync.channel()
      assert.equal("timeout", failure_of(ev.timeout(channel:receive(), 1)).code)
      await(ev.race { channel:receive(), sleep(1) })
      await(ev.race { "ready", channel:receive() })
      ev.spawn(await, channel:receive()):cancel()
      channel:send(1)
      assert.same({ 1 }, drain(channel))
    end)

    it("gives a race one message, though several are there", function()
      local a, b = sync.channel(), sync.channel()
      a:send "a"
      b:send "b"
      assert.equal("a", await(ev.race { a:receive(), b:receive() }))
      assert.same({ "b" }, drain(b))
    end)

    it("takes back, in order, what a failed await_all had received", function()
      local channel, gate = sync.channel(), ev.promise()
      for i = 1, 3 do
        channel:send(i)
      end
      local all = ev.await_all { channel:receive(), channel:receive(), gate }
      gate:reject "no"
      assert.equal("no", failure_of(all))
      assert.same({ 1, 2, 3 }, drain(channel))
    end)

    it("withdraws a send that times out or is cancelled, not one that loses a race", function()
      local channel = sync.channel(0)
      assert.equal("timeout", failure_of(ev.timeout(channel:send "late", 1)).code)
      channel:send("cancelled"):cancel()
      await(ev.race { channel:send "outrun", sleep(1) })
      assert.same({ "outrun" }, drain(channel))
    end)

    it("loses no send during which a finaliser closes it", function()
      local sends, channel = {}, sync.channel(0)
      local queued_before
      setmetatable({}, {
        __gc = function()
          queued_before = #sends
          channel:close()
        end,
      })
      local running = true
      while running do
        local send = channel:send(true)
        running = not queued_before
        sends[#sends + 1] = send
        assert(#sends < 1e7, "the finaliser never ran")
      end
      local outcomes, accepted = await(ev.await_all_settled(sends)), 0
      for _, outcome in ipairs(outcomes) do
        accepted = accepted + (outcome.status == "fulfilled" and 1 or 0)
      end
      assert.is_true(accepted == queued_before or accepted == queued_before + 1)
      assert.equal("closed", helpers.failure_of(channel:send(true)).code)
      assert.equal(accepted, #drain(channel))
    end)

    it("refuses bad input", function()
      for _, capacity in ipairs { -1, 0.5, 0 / 0 } do
        assert.matches("capacity must be .* at least 0", failure_of(sync.channel, capacity))
      end
      local channel = sync.channel()
      assert.matches("cannot send nil", failure_of(channel.send, channel, nil))
      assert.matches("channel expected", failure_of(channel.send, "message"))
      channel:close()
      local err = failure_of(channel:send(1))
      assert.equal("closed", err.code)
      assert.matches("the channel is closed", err.message)
    end)
  end)
end)
