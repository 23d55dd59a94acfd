-- What both kinds of channel do alike.
local ev = require "evloop"
local helpers = require "spec.support.helpers"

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

local function declare(new_channel)
  helpers.each_mode(function()
    it("holds any number of messages by default, false among them", function()
      local channel, sent = new_channel(), { false }
      for i = 1, 1000 do
        sent[i] = i > 1 and i
        assert.equal("fulfilled", channel:send(sent[i]):state())
      end
      assert.same(sent, drain(channel))
    end)

    for _, capacity in ipairs { 0, 2 } do
      it("makes a sender wait beyond a capacity of " .. capacity, function()
        local channel = new_channel(capacity)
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
      local channel = new_channel()
      local first, second = channel:receive(), channel:receive()
      channel:send "a"
      channel:send "b"
      assert.equal("a", await(second))
      assert.equal("b", await(first))
    end)

    it("gives nil to those who wait when it goes out of scope", function()
      local receiver
      do
        local channel <close> = new_channel()
        receiver = ev.spawn(await, channel:receive())
      end
      assert.same({ n = 1 }, table.pack(await(receiver)))
    end)

    it("on closing rejects the sends that are awaited, and delivers the others", function()
      local channel = new_channel(0)
      local awaited = ev.spawn(failure_of, channel:send "awaited")
      channel:send "left"
      assert.same({ "left" }, drain(channel))
      assert.equal("closed", await(awaited).code)
    end)

    it("loses no message to a receive that timed out, lost a race or was cancelled", function()
      local channel = new_channel()
      assert.equal("timeout", failure_of(ev.timeout(channel:receive(), 1)).code)
      await(ev.race { channel:receive(), sleep(1) })
      await(ev.race { "ready", channel:receive() })
      ev.spawn(await, channel:receive()):cancel()
      channel:send(1)
      assert.same({ 1 }, drain(channel))
    end)

    it("gives a race one message, though several are there", function()
      local a, b = new_channel(), new_channel()
      a:send "a"
      b:send "b"
      assert.equal("a", await(ev.race { a:receive(), b:receive() }))
      assert.same({ "b" }, drain(b))
    end)

    it("takes back, in order, what a failed await_all had received", function()
      local channel, gate = new_channel(), ev.promise()
      for i = 1, 3 do
        channel:send(i)
      end
      local all = ev.await_all { channel:receive(), channel:receive(), gate }
      gate:reject "no"
      assert.equal("no", failure_of(all))
      assert.same({ 1, 2, 3 }, drain(channel))
    end)

    it("withdraws a send that times out or is cancelled, not one that loses a race", function()
      local channel = new_channel(0)
      assert.equal("timeout", failure_of(ev.timeout(channel:send "late", 1)).code)
      channel:send("cancelled"):cancel()
      await(ev.race { channel:send "outrun", sleep(1) })
      assert.same({ "outrun" }, drain(channel))
    end)

    it("loses no send during which a finaliser closes it", function()
      local sends, channel = {}, new_channel(0)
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

    it("sends, receives and counts without waiting", function()
      local channel = new_channel(2)
      assert.is_nil(channel:try_receive())
      assert.same(
        { true, true, false },
        { channel:try_send(false), channel:try_send(2), channel:try_send(3) }
      )
      local send = channel:send(4)
      assert.equal(2, #channel)
      assert.is_false(channel:try_receive())
      assert.same({ "fulfilled", 2 }, { send:state(), #channel })
      channel:close()
      assert.same({ 2, 4 }, { channel:try_receive(), (channel:try_receive()) })
      assert.is_false(channel:try_send(5))
      assert.same({ 0 }, { #channel, channel:try_receive() })
      assert.matches("cannot send nil", failure_of(channel.try_send, channel, nil))
    end)

    it(
      "meets only those who wait, at a capacity of 0",
      helpers.in_task(function()
        local channel = new_channel(0)
        assert.is_false(channel:try_send "for nobody")
        local receiver = ev.spawn(await, channel:receive())
        assert.is_true(channel:try_send "a")
        assert.is_nil(channel:try_receive())
        assert.is_false(channel:try_send "for nobody")
        assert.equal("a", await(receiver))
        ev.spawn(await, channel:receive()):cancel()
        assert.is_false(channel:try_send "for nobody")
        local first, second = channel:send "b", channel:send "c"
        assert.equal("b", channel:try_receive())
        assert.same({ "fulfilled", "pending" }, { first:state(), second:state() })
        assert.same({ "c" }, drain(channel))
      end)
    )

    it("gives nothing to a receive that nobody awaits", function()
      local channel = new_channel()
      channel:receive()
      channel:send "a"
      await(sleep(1))
      assert.equal(1, #channel)
      assert.equal("a", await(channel:receive()))
    end)

    it("restores the order of messages that come back at different times", function()
      for _, order in ipairs { { 1, 2, 3, 4 }, { 4, 3, 2, 1 }, { 2, 4, 1, 3 }, { 3, 1, 4, 2 } } do
        local channel, gates, waits = new_channel(), {}, {}
        for i = 1, 4 do
          channel:send(i)
          gates[i] = ev.promise()
          waits[i] = ev.spawn(failure_of, ev.await_all { channel:receive(), gates[i] })
        end
        assert.equal(0, #channel)
        channel:send(5)
        for _, i in ipairs(order) do
          gates[i]:reject "no"
          await(waits[i])
        end
        assert.equal(5, #channel)
        assert.same({ 1, 2, 3, 4, 5 }, drain(channel))
      end
    end)

    it("keeps the order of a finaliser's sends when a turn makes them", function()
      local channel = new_channel()
      await(ev.spawn(function()
        await(sleep(0))
        setmetatable({}, {
          __gc = function()
            for i = 1, 3 do
              channel:send(i)
            end
          end,
        })
        collectgarbage()
      end))
      await(sleep(0))
      assert.same({ 1, 2, 3 }, drain(channel))
    end)

    it("refuses bad input", function()
      for _, capacity in ipairs { -1, 0.5, 0 / 0 } do
        assert.matches("capacity must be .* at least 0", failure_of(new_channel, capacity))
      end
      local channel = new_channel()
      assert.matches("cannot send nil", failure_of(channel.send, channel, nil))
      assert.matches("channel expected", failure_of(channel.send, "message"))
      channel:close()
      local err = failure_of(channel:send(1))
      assert.equal("closed", err.code)
      assert.matches("the channel is closed", err.message)
    end)
  end)
end

for _, module in ipairs { "evloop.sync", "evloop.worker" } do
  describe("a channel of " .. module, function()
    declare(require(module).channel)
  end)
end
