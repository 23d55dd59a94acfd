local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local await, sleep, timeout, failure_of = ev.await, ev.sleep, ev.timeout, helpers.failure_of

helpers.each_mode(function()
  describe("an inner time-out", function()
    it("takes nothing for a race that another input wins", function()
      local a, b = sync.mutex(), sync.mutex()
      local key, permit = await(ev.first { timeout(a:acquire(), 1e4), timeout(b:acquire(), 1e4) })
      assert.equal(1, key)
      permit:release()
      assert.equal("fulfilled", b:acquire():state())
    end)

    it("steps out of line when the race is won before it begins", function()
      local channel = sync.channel()
      assert.equal("now", await(ev.race { timeout(channel:receive(), 1e4), "now" }))
      channel:send "message"
      assert.equal("message", await(channel:receive()))
    end)

    it("gives back what it took for an await_all that fails", function()
      local channel, failing = sync.channel(), ev.promise()
      channel:send "message"
      sleep(1):next(function()
        failing:reject "no"
      end)
      assert.equal("no", failure_of(ev.await_all { timeout(channel:receive(), 1e4), failing }))
      assert.equal("message", await(channel:receive()))
    end)

    it("gets a message that came in time, though it is awaited late", function()
      local channel = sync.channel()
      local receiving = timeout(channel:receive(), 1)
      channel:send "message"
      await(sleep(5))
      assert.equal("message", await(receiving))
    end)
  end)

  describe("an await_all that fails", function()
    local function filled(...)
      local channel = sync.channel()
      for _, message in ipairs { ... } do
        channel:send(message)
      end
      return channel
    end

    local function drained(channel)
      channel:close()
      local messages = {}
      for message in ev.each(channel, "receive") do
        messages[#messages + 1] = message
      end
      return messages
    end

    local function fail_beside(inputs)
      table.insert(inputs, timeout(ev.promise(), 1))
      assert.equal("timeout", failure_of(ev.await_all(inputs)).code)
    end

    for _, name in ipairs { "race", "first", "await_any", "await_all", "await_all_settled" } do
      it("gives back what an inner " .. name .. " took", function()
        local channel, mutex = filled "message", sync.mutex()
        fail_beside { ev[name] { channel:receive() }, ev[name] { mutex:acquire() } }
        assert.same({ "message" }, drained(channel))
        assert.equal("fulfilled", mutex:acquire():state())
      end)
    end

    it("gives back through any depth of nesting", function()
      local channel = filled "message"
      local nested = channel:receive()
      for depth = 1, 1000 do
        nested = depth % 2 == 0 and ev.race { nested } or timeout(nested, 1e5)
      end
      fail_beside { nested }
      assert.same({ "message" }, drained(channel))
    end)

    it("leaves the messages in order, however its inputs are arranged", function()
      local channel = filled(1, 2, 3, 4, 5)
      local a, b, c, d = channel:receive(), channel:receive(), channel:receive(), channel:receive()
      fail_beside { ev.await_all { d, a, ev.race { c }, timeout(b, 1e4) } }
      assert.same({ 1, 2, 3, 4, 5 }, drained(channel))
    end)

    it("leaves the messages in order when inner ones are left unfinished", function()
      local channel = filled(1, 2, 3, 4)
      local function stuck(depth)
        local nested = ev.await_all { channel:receive(), ev.promise() }
        for _ = 1, depth do
          nested = ev.race { nested }
        end
        return nested
      end
      fail_beside { stuck(0), stuck(200), stuck(0) }
      assert.same({ 1, 2, 3, 4 }, drained(channel))
    end)

    it("gives the oldest message to a receiver that is waiting", function()
      local channel, failing = filled(1, 2), ev.promise()
      ev.spawn(failure_of, ev.await_all { channel:receive(), channel:receive(), failing })
      local waiting = ev.spawn(await, channel:receive())
      failing:reject "no"
      assert.equal(1, await(waiting))
      assert.same({ 2 }, drained(channel))
    end)

    it("leaves an inner race that can be awaited again", function()
      local channel = filled(1, 2)
      local inner = ev.first { mail = channel:receive(), never = ev.promise() }
      fail_beside { inner }
      assert.equal(1, await(channel:receive()))
      assert.same({ "mail", 2 }, { await(inner) })
    end)

    for name, wrap in pairs { race = ev.race, timeout = timeout } do
      it("does not give back what was seen beneath an inner " .. name, function()
        local channel, failing = filled(1, 2), ev.promise()
        local receiving = channel:receive()
        local inner = wrap(name == "race" and { receiving } or receiving, 1e4)
        local task = ev.spawn(failure_of, ev.await_all { inner, failing })
        assert.equal(1, await(receiving))
        failing:reject "no"
        assert.equal("no", await(task))
        assert.same({ 2 }, drained(channel))
      end)
    end

    it("does not give back what a loser of its inner race took for another", function()
      local won, lost, failing, late = filled "won", filled(), ev.promise(), ev.promise()
      local loser = lost:receive()
      local task = ev.spawn(failure_of, ev.await_all { ev.race { won:receive(), loser }, failing })
      local other = ev.spawn(await, ev.await_all { ev.race { loser }, late })
      lost:send "later"
      failing:reject "no"
      late:resolve(true)
      assert.equal("no", await(task))
      assert.same({ "later", true }, await(other))
      assert.same({ { "won" }, {} }, { drained(won), drained(lost) })
    end)
  end)

  it("a race takes nothing before it is awaited", function()
    local channel = sync.channel()
    local racing = ev.race { channel:receive(), channel:receive() }
    for message = 1, 4 do
      channel:send(message)
    end
    assert.equal(1, await(channel:receive()))
    assert.equal(2, await(racing))
    assert.equal(3, await(channel:receive()))
  end)

  it("a race that is won before it begins leaves its losers' messages in order", function()
    local channel = sync.channel()
    local function stuck(message)
      local all = ev.await_all { channel:receive(), ev.promise() }
      channel:send(message)
      assert.equal("pending", all:state())
      return all
    end
    assert.equal("now", await(ev.race { stuck(1), stuck(2), "now" }))
    assert.same({ 1, 2 }, { await(channel:receive()), await(channel:receive()) })
  end)

  it("a combinator that nobody waits for gives back nothing that another holds", function()
    local channel, late = sync.channel(), ev.promise()
    local receiving = channel:receive()
    local unused = ev.await_all { receiving }
    local task = ev.spawn(await, ev.await_all { receiving, late })
    channel:send "message"
    unused:cancel()
    late:resolve(true)
    assert.same({ "message", true }, await(task))
  end)

  it("a message that one combinator has delivered is not given back by another", function()
    local channel, failing = sync.channel(), ev.promise()
    local receiving = channel:receive()
    local all = ev.await_all { receiving, failing }
    await(ev.race { all, sleep(1) })
    channel:send "message"
    assert.equal("message", await(ev.race { receiving }))
    failing:reject "no"
    assert.equal("no", failure_of(all))
    channel:close()
    await(sleep(0))
    assert.is_nil(await(channel:receive()))
  end)

  it("a group settles after the clean-up of a group that its child awaits", function()
    local cleaned = false
    local outer = ev.group(function()
      await(ev.group(function()
        pcall(await, ev.promise())
        ev.shield(await, sleep(5))
        cleaned = true
      end))
    end)
    outer:cancel()
    assert.equal("cancelled", failure_of(outer).code)
    assert.is_true(cleaned)
  end)
end)
