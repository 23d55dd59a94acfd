local ev = require "evloop"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local sync = require "evloop.sync"

local await, sleep, failure_of = ev.await, ev.sleep, helpers.failure_of

-- A pool of the numbers 1, 2, 3..., and a log of what it has done.
local function numbers(options)
  local log = { made = 0, open = 0, most = 0, closed = {} }
  options = options or {}
  options.idle = options.idle or math.huge -- so that nothing is closed during a later spec
  function options.create()
    log.made, log.open = log.made + 1, log.open + 1
    log.most = math.max(log.most, log.open)
    local value = log.made
    await(sleep(1))
    return value
  end
  function options.close(value)
    await(sleep(1))
    log.open = log.open - 1
    table.insert(log.closed, value)
  end
  return sync.pool(options), log
end

local function borrow(pool)
  local lease <close> = await(pool:acquire())
  return lease.value
end

describe("a pool", function()
  helpers.each_mode(function(mode)
    it("makes a value only when somebody waits and none is spare", function()
      local pool, log = numbers()
      pool:acquire()
      await(sleep(5))
      assert.equal(0, log.made)
      assert.same({ 1, 1, 1 }, { borrow(pool), borrow(pool), borrow(pool) })
    end)

    it("never has more than its size, counting what it is making or closing", function()
      local pool, log = numbers { size = 3 }
      local order = {}
      await(ev.map({ 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12 }, function(n)
        local lease <close> = await(pool:acquire())
        table.insert(order, n)
        await(sleep(1))
        if n % 2 == 0 then
          lease:discard()
        end
      end))
      ev.run()
      assert.equal(3, log.most)
      assert.equal(6, #log.closed)
      assert.same({ 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12 }, order)
    end)

    it("closes the value of a lease that ends by an error or a cancellation", function()
      local pool, log = numbers { size = 1 }
      assert.equal(
        "broken",
        failure_of(function()
          local _ <close> = await(pool:acquire())
          error("broken", 0)
        end)
      )
      local holding = ev.promise()
      local task = ev.spawn(function()
        local _ <close> = await(pool:acquire())
        holding:resolve()
        await(sleep(60000))
      end)
      await(holding)
      task:cancel()
      assert.equal(3, borrow(pool))
      assert.same({ 1, 2 }, log.closed)
    end)

    it("closes the value of a task that is closed for ignoring its cancellation", function()
      local stdout = programs.output(
        [[
          ev.on_error(function() end)
          local made, holding = 0, ev.promise()
          local pool = require("evloop.sync").pool {
            size = 1,
            create = function() made = made + 1 return made end,
            close = function(value) ev.await(ev.sleep(1)) print("closed", value) end,
          }
          local task = ev.spawn(function()
            local _ <close> = ev.await(pool:acquire())
            holding:resolve()
            while true do pcall(ev.await, ev.sleep(60000)) end
          end)
          ev.await(holding)
          task:cancel()
          print("lent", ev.await(pool:acquire()).value)
        ]],
        mode
      )
      assert.equal("closed\t1\nlent\t2\n", stdout)
    end)

    it("takes back what a failed combinator acquired", function()
      local pool, log = numbers { size = 1 }
      borrow(pool)
      local failing = ev.promise()
      local both = ev.await_all { pool:acquire(), failing }
      sleep(2):next(function()
        failing:reject "no"
      end)
      assert.equal("no", failure_of(both))
      assert.equal(1, borrow(pool))
      assert.same({}, log.closed)
    end)

    it("keeps a value that arrives after its acquirer has given up", function()
      local made = ev.promise()
      local pool = sync.pool {
        create = function()
          return made
        end,
      }
      assert.equal("timeout", failure_of(ev.timeout(pool:acquire(), 1)).code)
      made:resolve "late"
      made = nil
      assert.equal("late", borrow(pool))
    end)

    it("gives a failure to create to one acquirer, and tries again for the next", function()
      local outcomes = {
        function()
          error("refused", 0)
        end,
        function()
          return nil, "no route"
        end,
        function() end,
        function()
          return "value"
        end,
      }
      local pool = sync.pool {
        size = 1,
        create = function()
          return table.remove(outcomes, 1)()
        end,
      }
      local results = await(ev.await_all_settled {
        pool:acquire(),
        pool:acquire(),
        pool:acquire(),
        pool:acquire(),
      })
      assert.equal("refused", results[1].value)
      assert.equal("no route", results[2].value)
      assert.matches("returned no value", results[3].value)
      assert.equal("value", results[4].value.value)
    end)

    it("reports a failure of close, and one of create that nobody waits for", function()
      local reports <close> = helpers.collect_reports()
      local made = ev.promise()
      local pool = sync.pool {
        size = 1,
        idle = math.huge,
        create = function()
          return made
        end,
        close = function()
          error("cannot close", 0)
        end,
      }
      failure_of(ev.timeout(pool:acquire(), 1))
      made:reject "cannot create"
      ev.run()
      made = "value"
      await(pool:acquire()):discard()
      ev.run()
      assert.same(
        { "cannot create", "cannot close" },
        { reports[1].err, reports[2].err, reports[3] }
      )
      assert.equal("value", borrow(pool))
    end)

    it("closes values that lie unused, and keeps no loop alive for that", function()
      local pool, log = numbers { idle = 20 }
      local leases = await(ev.await_all { pool:acquire(), pool:acquire() })
      local start = ev.now()
      leases[1]:release()
      leases[2]:release()
      while #log.closed < 2 do
        await(sleep(1))
      end
      assert.is_true(ev.now() - start >= 20)
      assert.equal(3, borrow(pool))
      pool:close()

      local lasting, lasting_log = numbers { idle = 3600000 }
      borrow(lasting)
      ev.run()
      assert.same({}, lasting_log.closed)
      lasting:close()
      ev.run()
    end)

    it("lends no value that has expired while main code was busy", function()
      local pool, log = numbers { idle = 5 }
      ev.exclusive(function()
        borrow(pool)
        local expiry = ev.now() + 5
        repeat
        until ev.now() > expiry
        assert.equal(2, borrow(pool))
      end)
      pool:close()
      ev.run()
      assert.same({ 1, 2 }, log.closed)
    end)

    it("closes spare values when it is closed, and lent ones as they come back", function()
      local pool, log = numbers { size = 2 }
      local leases = await(ev.await_all { pool:acquire(), pool:acquire() })
      local spare, lent = leases[1].value, leases[2].value
      leases[1]:release()
      pool:close()
      assert.equal("closed", failure_of(pool:acquire()).code)
      ev.run()
      assert.same({ spare }, log.closed)
      leases[2]:release()
      ev.run()
      assert.same({ spare, lent }, log.closed)
    end)

    it("rejects those who wait when it is closed, and closes what was being made", function()
      local pool, log = numbers()
      local task = ev.spawn(borrow, pool)
      pool:close()
      assert.equal("closed", failure_of(task).code)
      ev.run()
      assert.same({ 1 }, log.closed)
    end)

    it("closes a value by its __close unless it is told how", function()
      local file = io.tmpfile()
      local pool = sync.pool {
        create = function()
          return file
        end,
      }
      await(pool:acquire()):discard()
      assert.equal("closed file", io.type(file))
    end)

    it("calls create with the context values of the code that made the pool", function()
      local who = ev.context()
      who:set "maker"
      local pool = sync.pool {
        create = function()
          return who:get()
        end,
      }
      who:set "user"
      assert.equal("maker", borrow(pool))
    end)
  end)

  it("ends a lease only once, and then shows no value", function()
    local lease <close> = await(numbers():acquire())
    lease:release()
    assert.is_nil(lease.value)
    assert.error_matches(function()
      lease:discard()
    end, "ended already")
  end)

  it("names a wrong option", function()
    for message, options in pairs {
      ["'create' is missing"] = {},
      ["unknown option 'max'"] = { create = print, max = 1 },
      ["size must be a whole number"] = { create = print, size = 0 },
      ["'close' must be a function"] = { create = print, close = true },
      ["'idle' must be a number"] = { create = print, idle = "1s" },
    } do
      assert.matches(message, failure_of(sync.pool, options), 1, true)
    end
  end)
end)
