local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sockets = require "spec.support.sockets"

local await, spawn = ev.await, ev.spawn
local failure_of = helpers.failure_of

local CROWD = helpers.sanitized and 20000 or 1000000
local DEPTH = helpers.sanitized and 20000 or 100000

-- Each link makes a promise that follows `p`.
local links = {
  next = function(p)
    return p:next(assert)
  end,
  adoption = function(p)
    local outer = ev.promise()
    outer:resolve(p)
    return outer
  end,
  combinators = function(p, i)
    return i % 3 == 0 and ev.timeout(p, 600000)
      or i % 3 == 1 and ev.race { p }
      or ev.await_any { p }
  end,
  ["awaiting tasks"] = function(p)
    return spawn(await, p)
  end,
}

local function chain(link, root)
  local p = root
  for i = 1, DEPTH do
    p = link(p, i)
  end
  return p
end

-- The numbers from 1 to `count`, far from their order.
local function scattered(count)
  local numbers = {}
  for i = 1, count do
    numbers[i] = i * 7919 % count + 1
  end
  return numbers
end

describe("at scale,", function()
  it(CROWD .. " tasks can be pending at once", function()
    local source = ([[
      local ev = require "evloop"
      local gate, woken = ev.promise(), 0
      local function wait()
        ev.await(gate)
        woken = woken + 1
      end
      for _ = 1, %d do ev.spawn(wait) end
      print(woken)
      gate:resolve()
      ev.run()
      print(woken)
    ]]):format(CROWD)
    assert.same({ 0, "0\n" .. CROWD .. "\n", "" }, { helpers.run_lua(source, { timeout = 300 }) })
  end)

  it("a combinator takes " .. DEPTH .. " sleeps", function()
    local timers = {}
    for i = 1, DEPTH do
      timers[i] = ev.sleep(i % 5)
    end
    assert.equal(DEPTH, await(ev.await_all(timers)).n)
  end)

  -- The sizes in the next few are such that work which grows with their square takes minutes.

  it(DEPTH .. " unref'd waiters join one promise", function()
    local gate, woken = ev.promise(), 0
    local function count()
      woken = woken + 1
    end
    for _ = 1, DEPTH do
      gate:next(count):unref()
    end
    gate:resolve()
    await(gate:next())
    assert.equal(DEPTH, woken)
  end)

  for _, module in ipairs { "sync", "worker" } do
    it("a " .. module .. " channel puts what comes back in its old order", function()
      local count = DEPTH // 2
      local channel, waits, gate = require("evloop." .. module).channel(count), {}, ev.promise()
      for i = 1, count do
        channel:try_send(i)
        waits[i] = ev.await_all({ channel:receive(), gate }):next()
      end
      assert.is_nil(channel:try_receive())
      for _, i in ipairs(scattered(count)) do
        waits[i]:cancel()
      end
      ev.run()
      for i = 1, count do
        assert(channel:try_receive() == i)
      end
    end)
  end

  it("unref'd waiters come on both sides of one that keeps the loop alive", function()
    local gate = ev.sleep(600000)
    local function crowd()
      for _ = 1, DEPTH // 2 do
        gate:catch(type):unref()
      end
    end
    crowd()
    local strong = gate:catch(type)
    crowd()
    strong:unref()
    ev.run()
    assert.is_true(gate:cancel())
    ev.run()
  end)

  sockets.in_mode("cooperative", function()
    it("queued writes that are awaited in any order settle in theirs #unix", function()
      local stream, peer = sockets.pair()
      local count, bulk, writes, settled = DEPTH // 2, ("a"):rep(16 << 20), {}, {}
      stream:write(bulk)
      for i = 1, count do
        writes[i] = stream:write "b"
      end
      for _, i in ipairs(scattered(count)) do
        local waiter = writes[i]:next(function()
          settled[#settled + 1] = i
        end)
        if i % 2 == 1 then
          waiter:cancel()
        end
      end
      await(peer:read_exactly(#bulk + count))
      await(writes[count]:next())
      assert.equal(count // 2, #settled)
      for i = 1, #settled do
        assert(settled[i] == 2 * i)
      end
    end)

    it("a read that is cancelled and tried again goes on where it had got to", function()
      local stream, peer = sockets.pair()
      local text = ("a"):rep(8 << 20)
      peer:write(text)
      assert.equal("limit", sockets.code_of(stream:read_all(#text - 1))) -- all of it has arrived
      for _ = 1, DEPTH // 5 do
        spawn(await, stream:read_until "aaab"):cancel()
      end
      peer:write "b"
      assert.equal(#text - 3, #await(stream:read_until "aaab"))
    end)
  end)

  for name, link in pairs(links) do
    describe("a chain of " .. DEPTH .. " links by " .. name, function()
      it("is fulfilled from its root", function()
        local root = ev.promise()
        local tip = chain(link, root)
        ev.sleep(0):next(function()
          root:resolve "value"
        end)
        assert.equal("value", await(tip))
      end)

      it("is rejected from its root", function()
        local root = ev.promise()
        local tip = chain(link, root)
        root:reject "no"
        local err = failure_of(tip)
        assert.equal(name == "combinators" and "all_failed" or "no", err.code or err)
      end)

      it("is cancelled from its tip", function()
        local root = spawn(await, ev.sleep(600000))
        local tip = chain(link, root)
        assert.is_true(tip:cancel())
        assert.equal("cancelled", failure_of(tip).code)
        -- Cancellation stops at a plain promise, and at a task that its waiter did not start.
        if name == "adoption" or name == "awaiting tasks" then
          assert.is_true(root:cancel())
        end
        assert.equal("cancelled", failure_of(root).code)
        ev.run()
      end)
    end)
  end

  it("tasks that each await a child of their own are cancelled from the top", function()
    local bottom, cleaned = ev.promise(), 0
    local guard = setmetatable({}, {
      __close = function()
        cleaned = cleaned + 1
      end,
    })
    local function descend(depth)
      local _ <close> = guard
      if depth == DEPTH then
        bottom:resolve()
      end
      await(depth < DEPTH and spawn(descend, depth + 1) or ev.sleep(600000))
    end
    local top = spawn(descend, 1)
    await(bottom)
    top:cancel()
    ev.run()
    assert.equal(DEPTH, cleaned)
  end)
end)
