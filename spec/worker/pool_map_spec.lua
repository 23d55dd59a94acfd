local ev = require "evloop"
local helpers = require "spec.support.helpers"
local worker = require "evloop.worker"
local await, failure_of = ev.await, helpers.failure_of

local function range(count)
  local list = {}
  for number = 1, count do
    list[number] = number
  end
  return list
end

helpers.each_mode(function()
  describe("pool:map", function()
    it("gives what ev.map gives, for every shape of table", function()
      local pool <close> = worker.pool(2)
      local function describe_item(value, key)
        if value ~= 40 then
          return value and ("%s=%s"):format(key, value)
        end
      end
      for _, t in ipairs {
        {},
        range(1),
        range(32),
        range(33),
        range(1001),
        { a = 1, b = 40, [false] = 3, [2.5] = false, 7 },
        table.pack(1, nil, false, nil),
      } do
        assert.same(await(ev.map(t, describe_item)), await(pool:map(t, describe_item)))
      end
    end)

    it("keeps the caller's own keys", function()
      local pool <close> = worker.pool(2)
      local key = {}
      assert.equal(1, await(pool:map({ [key] = -1 }, math.abs))[key])
    end)

    it("uses all its threads at once, with calls that await", function()
      local pool <close> = worker.pool(2)
      local inboxes = { worker.channel(1), worker.channel(1) }
      local states = await(pool:map(inboxes, function(inbox, index)
        await(inboxes[3 - index]:send(true))
        await(inbox:receive())
        return tostring(_G)
      end))
      assert.not_equal(states[1], states[2])
    end)

    it("rejects with a failure, and cancels the rest", function()
      local pool <close> = worker.pool(2)
      local err = failure_of(pool:map(range(100), function(number)
        assert(number > 1, { number = number })
        await(ev.sleep(600000))
      end))
      assert.same({ number = 1 }, err)
      await(ev.timeout(pool:close(), 30000))
    end)

    it("cancels its jobs when it is cancelled", function()
      local pool <close> = worker.pool(2)
      local mapping = pool:map(range(100), function()
        await(ev.sleep(600000))
      end)
      assert.is_true(mapping:cancel())
      await(ev.timeout(pool:close(), 30000))
    end)

    it("fails if the function changes an upvalue", function()
      local pool <close> = worker.pool(1)
      local sum = 0
      local err = failure_of(pool:map({ 1 }, function(number)
        sum = sum + number
      end))
      assert.matches("upvalue 'sum' was changed", err)
    end)

    it("refuses at the call, naming the place in the table", function()
      local pool <close> = worker.pool(2)
      local items = range(100)
      items[77] = { file = io.stdout }
      local function refusal(...)
        return failure_of(function(...)
          pool:map(...)
        end, ...):match "^spec.worker.pool_map_spec.lua:%d+: (.*)"
      end
      assert.matches("cannot copy argument 1[77].file", refusal(items, type), 1, true)
      assert.matches("#1 to 'map' %(table expected", refusal(nil, type))
      assert.matches("#2 to 'map' %(function expected", refusal {})
      await(pool:close())
      assert.equal("closed", failure_of(pool.map, pool, { 1 }, type).code)
    end)
  end)
end)
