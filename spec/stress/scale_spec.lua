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

  -- The sizes in the next two are such that work which grows with their square takes minutes.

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

  sockets.in_mode("cooperative", function()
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
