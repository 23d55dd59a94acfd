local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

local function fulfilled(...)
  local p = ev.promise()
  p:resolve(...)
  return p
end

local function rejected(err)
  local p = ev.promise()
  p:reject(err)
  return p
end

local function awaitable(p)
  return setmetatable({}, {
    __await = function()
      return p
    end,
  })
end

describe("combinators:", function()
  helpers.each_mode(function()
    describe("await_all", function()
      it("keeps a list's order, whichever settles first", function()
        local a, b = ev.promise(), ev.promise()
        local all = ev.await_all { a, b }
        b:resolve("b", "dropped")
        await(sleep(0))
        assert.equal("pending", all:state())
        a:resolve "a"
        assert.same({ "a", "b" }, await(all))
      end)

      it("keeps a map's keys", function()
        local all =
          ev.await_all { fulfilled(1), [3] = fulfilled(3), name = fulfilled "x", [true] = false }
        assert.same({ 1, [3] = 3, name = "x", [true] = false }, await(all))
      end)

      it("takes plain values, __await objects and the same promise twice", function()
        local p = ev.promise()
        local all = ev.await_all { "plain", awaitable(p), p, p }
        p:resolve(1)
        assert.same({ "plain", 1, 1, 1 }, await(all))
      end)

      it("gives a list an n field when a value is nil", function()
        assert.same({ 1, nil, nil, n = 3 }, await(ev.await_all { 1, fulfilled(nil), sleep(0) }))
        assert.same({ nil, 2, n = 2 }, await(ev.await_all(table.pack(nil, fulfilled(2)))))
        assert.same({}, await(ev.await_all { name = fulfilled() }))
      end)

      it("rejects on the first failure, and leaves the rest running", function()
        local gate, bad, err = ev.promise(), ev.promise(), {}
        local slow = spawn(await, gate)
        local all = ev.await_all { slow, bad }
        bad:reject(err)
        assert.equal(err, failure_of(all))
        gate:resolve "finished"
        assert.equal("finished", await(slow))
      end)

      it("neither changes its table nor sees later changes", function()
        local p = ev.promise()
        local inputs = { p, "plain" }
        local all = ev.await_all(inputs)
        inputs[2], inputs[3] = "changed", ev.promise()
        p:resolve(1)
        assert.same({ 1, "plain" }, await(all))
        assert.equal(p, inputs[1])
      end)
    end)

    describe("await_any", function()
      it("gives the values of the first to be fulfilled, past failures", function()
        local bad, good = ev.promise(), ev.promise()
        local any = ev.await_any { rejected "early", ev.promise(), bad, good }
        bad:reject "late"
        good:resolve(1, 2)
        assert.same({ 1, 2 }, { await(any) })
      end)

      it("rejects with every error when all fail", function()
        local late = ev.promise()
        local any = ev.await_any { a = rejected "early", b = late }
        late:reject "late"
        local err = failure_of(any)
        assert.equal("all_failed", err.code)
        assert.same({ a = "early", b = "late" }, err.errors)
      end)
    end)

    describe("await_all_settled", function()
      it("describes each outcome", function()
        local late = ev.promise()
        local settled = ev.await_all_settled { fulfilled(1, nil, 3), late, "plain", sleep(1) }
        late:reject "no"
        local outcomes = await(settled)
        assert.equal(4, #outcomes)
        assert.same({ status = "fulfilled", value = 1, values = { 1, nil, 3, n = 3 } }, outcomes[1])
        assert.same({ "rejected", "no" }, { outcomes[2].status, outcomes[2].value })
        assert.same(
          { status = "fulfilled", value = "plain", values = { "plain", n = 1 } },
          outcomes[3]
        )
        assert.same({ status = "fulfilled", values = { n = 0 } }, outcomes[4])
      end)

      it("keeps a map's keys, and counts a cancelled input as rejected", function()
        local p = ev.promise()
        local settled = ev.await_all_settled { job = p }
        p:cancel()
        local outcome = await(settled).job
        assert.same({ "rejected", "cancelled" }, { outcome.status, outcome.value.code })
      end)
    end)

    describe("race and first", function()
      it("take the values of the first to settle", function()
        local a, b = ev.promise(), ev.promise()
        local race, by_index, by_name =
          ev.race { a, b }, ev.first { a, b }, ev.first { a = a, b = b }
        b:resolve("won", nil)
        a:resolve "lost"
        assert.same({ "won", n = 2 }, table.pack(await(race)))
        assert.same({ 2, "won", n = 3 }, table.pack(await(by_index)))
        assert.same({ "b", "won", n = 3 }, table.pack(await(by_name)))
      end)

      it("take the error of the first to settle", function()
        local a, b, err = ev.promise(), ev.promise(), {}
        local race, first = ev.race { a, b }, ev.first { a, b }
        b:reject(err)
        a:resolve "lost"
        assert.equal(err, failure_of(race))
        assert.equal(err, failure_of(first))
      end)

      it("prefer the input that settled first among those that have settled", function()
        local older, newer = fulfilled "older", fulfilled "newer"
        assert.equal("older", await(ev.race { newer, older }))
        assert.equal("older", await(ev.await_any { newer, older }))
        assert.equal("x", (await(ev.first { a = newer, x = older, z = newer })))
      end)

      it("take plain values and __await objects", function()
        assert.equal("plain", await(ev.race { ev.promise(), "plain" }))
        assert.same(
          { 2, "inner" },
          { await(ev.first { ev.promise(), awaitable(fulfilled "inner") }) }
        )
      end)

      it("leave the losers running", function()
        local gate = ev.promise()
        local loser = spawn(await, gate)
        await(ev.race { loser, sleep(0) })
        gate:resolve "finished"
        assert.equal("finished", await(loser))
      end)

      it(
        "deliver a result that settled just before the waiter was cancelled",
        in_task(function()
          local p = ev.promise()
          local race = ev.race { p, ev.promise() }
          local task = spawn(await, race)
          p:resolve "won"
          task:cancel()
          assert.equal("won", await(task))
        end)
      )
    end)

    for name, decider in pairs {
      race = "resolve",
      first = "resolve",
      await_any = "resolve",
      await_all = "reject",
    } do
      describe(name .. ", once it is decided,", function()
        local function decide(loser)
          local p = ev.promise()
          local combined = ev[name] { loser, p }
          p[decider](p, "decided")
          pcall(await, combined)
          return combined
        end

        it("does not wait for a losing sleep", function()
          local loser = sleep(60000)
          decide(loser)
          ev.run()
          assert.equal("pending", loser:state())
        end)

        it("keeps no hold on a loser, nor the loser on it", function()
          local weak, lasting = setmetatable({}, { __mode = "v" }), ev.promise()
          local kept = await(spawn(function()
            local loser = ev.promise()
            weak.loser, weak.combined = loser, decide(lasting)
            return { decide(loser) }
          end))
          collectgarbage()
          collectgarbage()
          assert.is_nil(next(weak))
          assert.equal("pending", lasting:state())
          assert.not_equal("pending", kept[1]:state())
        end)
      end)
    end

    it("one that lost its last waiter lets the loop rest, and can be awaited again", function()
      local endless, brief = ev.await_all { sleep(60000) }, ev.await_all { sleep(10), "done" }
      await(ev.race { endless, brief, sleep(0) })
      ev.run()
      assert.is_true(endless:cancel())
      assert.equal("done", await(brief)[2])
    end)

    it("they nest", function()
      local nested = ev.await_all {
        quickest = ev.race { ev.promise(), ev.await_any { rejected "no", fulfilled "yes" } },
        both = ev.await_all { ev.timeout(fulfilled(1), 1000), ev.first { ev.promise(), sleep(1) } },
      }
      assert.same({ quickest = "yes", both = { 1, 2 } }, await(nested))
    end)
  end)
end)
