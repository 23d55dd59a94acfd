local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn, timeout = ev.await, ev.sleep, ev.spawn, ev.timeout
local failure_of, in_task = helpers.failure_of, helpers.in_task

describe("timeout", function()
  helpers.each_mode(function()
    it("gives the values of a promise that is in time, and stops its timer", function()
      local p = ev.promise()
      local limited = timeout(p, 60000)
      p:resolve(1, nil, 3)
      assert.same({ 1, nil, 3, n = 3 }, table.pack(await(limited)))
    end)

    it("gives the error of a promise that is in time", function()
      local p, err = ev.promise(), {}
      local limited = timeout(p, 60000)
      p:reject(err)
      assert.equal(err, failure_of(limited))
    end)

    it("rejects with 'timeout', never early", function()
      local started = ev.now()
      assert.equal("timeout", failure_of(timeout(ev.promise(), 5)).code)
      assert.is_true(ev.now() - started >= 5)
    end)

    it("lets a settled promise beat a limit of 0", function()
      assert.equal("1", await(timeout(spawn(tostring, 1), 0)))
    end)

    it("takes an __await object", function()
      local object = setmetatable({}, { __await = ev.promise })
      assert.equal("timeout", failure_of(timeout(object, 0)).code)
    end)

    it(
      "goes by the deadlines when the loop is late for both",
      in_task(function()
        local in_time, too_late = timeout(sleep(1), 4), timeout(sleep(60000), 1)
        local outcomes = ev.await_all_settled { in_time, too_late }
        local deadline = ev.now() + 6
        repeat
        until ev.now() > deadline
        await(outcomes)
        assert.same({ "fulfilled", "rejected" }, { in_time:state(), too_late:state() })
      end)
    )

    it("cancels a task that is too slow", function()
      local seen
      local task = spawn(function()
        seen = failure_of(sleep(60000))
      end)
      assert.equal("timeout", failure_of(timeout(task, 1)).code)
      assert.equal("cancelled", failure_of(task).code)
      assert.equal("cancelled", seen.code)
    end)

    it("cancels through combinators and chains", function()
      local a, b = spawn(await, sleep(60000)), spawn(await, sleep(60000))
      assert.equal("timeout", failure_of(timeout(ev.await_all { a, b:next(tostring) }, 1)).code)
      assert.equal("cancelled", failure_of(a).code)
      assert.equal("cancelled", failure_of(b).code)
    end)

    it("spares a task that is shared, has another waiter or was started by another", function()
      local gate = ev.promise()
      local shared, wanted = spawn(await, gate):shared(), spawn(await, gate)
      local other_waiter = spawn(await, wanted)
      local foreign = await(spawn(function()
        return { spawn(await, gate) }
      end))[1]
      for _, task in ipairs { shared, wanted, foreign } do
        assert.equal("timeout", failure_of(timeout(task, 0)).code)
      end
      gate:resolve "ok"
      assert.same({ "ok", "ok", "ok" }, await(ev.await_all { shared, other_waiter, foreign }))
    end)

    it("leaves a plain promise and a sleep pending", function()
      for _, p in ipairs { ev.promise(), sleep(60000) } do
        assert.equal("timeout", failure_of(timeout(p, 0)).code)
        assert.equal("pending", p:state())
      end
    end)

    it("nests, and the shorter limit wins", function()
      assert.equal("timeout", failure_of(timeout(timeout(ev.promise(), 60000), 1)).code)
      assert.equal("timeout", failure_of(timeout(timeout(ev.promise(), 1), 60000)).code)
    end)

    it(
      "can be caught in a task, which goes on",
      in_task(function()
        assert.equal("timeout", failure_of(timeout(spawn(await, sleep(60000)), 1)).code)
        assert.is_true(pcall(await, sleep(0)))
      end)
    )

    it("lets the loop rest when it loses its last waiter, and can be awaited again", function()
      local p = ev.promise()
      local limited = timeout(p, 60000)
      await(ev.race { limited, sleep(0) })
      ev.run()
      p:resolve "in time"
      assert.equal("in time", await(limited))
    end)
  end)
end)
