local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

describe("a promise", function()
  helpers.each_mode(function()
    it("starts out pending", function()
      assert.equal("pending", ev.promise():state())
    end)

    it("is fulfilled once, and keeps its value", function()
      local p = ev.promise()
      assert.is_true(ev.resolve(p, "first"))
      assert.is_false(ev.resolve(p, "second"))
      assert.is_false(ev.reject(p, "late"))
      assert.is_false(p:cancel())
      assert.equal("fulfilled", p:state())
      assert.equal("first", await(p))
      assert.equal("first", await(p))
    end)

    it("is rejected once, and keeps its error", function()
      local p = ev.promise()
      assert.is_true(ev.reject(p, "first"))
      assert.is_false(ev.reject(p, "second"))
      assert.is_false(ev.resolve(p, "late"))
      assert.is_false(p:cancel())
      assert.equal("rejected", p:state())
      assert.equal("first", failure_of(p))
      assert.equal("first", failure_of(p))
    end)

    it("has resolve, reject and await as methods", function()
      local kept, broken = ev.promise(), ev.promise()
      assert.is_true(kept:resolve(1, 2))
      assert.is_true(broken:reject "no")
      assert.same({ 1, 2 }, { kept:await() })
      assert.equal("no", failure_of(broken.await, broken))
    end)

    it("carries any number of values, nils included", function()
      local many = { n = 1000 }
      for i = 1, many.n do
        many[i] = i
      end
      local cases = { { n = 0 }, { n = 1 }, { false, n = 1 }, { nil, 2, nil, n = 3 }, many }
      for _, values in ipairs(cases) do
        local p = ev.promise()
        local waiter = spawn(function()
          return table.pack(await(p))
        end)
        p:resolve(table.unpack(values, 1, values.n))
        assert.same(values, table.pack(await(p)))
        assert.same(values, await(waiter))
      end
    end)

    it("raises the very value it was rejected with", function()
      local errors = { {}, "no position is added", 42, false, print }
      for i = 1, #errors do
        local p = ev.promise()
        local waiter = spawn(failure_of, p)
        p:reject(errors[i])
        assert.equal(errors[i], failure_of(p))
        assert.equal(errors[i], await(waiter))
      end
    end)

    it("can be rejected with nil, which is raised as error(nil) is", function()
      local p = ev.promise()
      assert.is_true(p:reject())
      assert.equal(failure_of(error, nil), failure_of(p))
    end)

    it(
      "wakes its waiters in the order they came",
      in_task(function()
        local p, order, waiters = ev.promise(), {}, {}
        for i = 1, 6 do
          local function note()
            order[#order + 1] = i
          end
          waiters[i] = i % 2 == 0 and p:next(note)
            or spawn(function()
              note(await(p))
            end)
        end
        p:resolve()
        assert.same({}, order)
        await(ev.await_all(waiters))
        assert.same({ 1, 2, 3, 4, 5, 6 }, order)
      end)
    )

    it(
      "keeps that order when a waiter leaves",
      in_task(function()
        local p, order, waiters = ev.promise(), {}, {}
        for i = 1, 5 do
          waiters[i] = spawn(function()
            await(p)
            order[#order + 1] = i
          end)
        end
        waiters[1]:cancel()
        waiters[3]:cancel()
        p:resolve()
        await(ev.await_all_settled(waiters))
        assert.same({ 2, 4, 5 }, order)
      end)
    )

    it("says 'await it first' when it is used as its result", function()
      local p = ev.promise()
      assert.matches(
        "await it first",
        failure_of(function()
          return p[1]
        end)
      )
      assert.matches(
        "await it first",
        failure_of(function()
          return #p
        end)
      )
    end)

    it("is returned by shared and unref", function()
      local p = ev.promise()
      assert.equal(p, p:shared())
      assert.equal(p, p:unref())
    end)

    it("is told from other values by is_promise", function()
      local p = ev.promise()
      for _, value in ipairs {
        p,
        p:next(print),
        sleep(0),
        spawn(os.time),
        ev.race { p },
        ev.await_all {},
      } do
        assert.is_true(ev.is_promise(value))
      end
      local awaitable = setmetatable({}, { __await = ev.promise })
      for _, value in ipairs {
        false,
        1,
        "p",
        {},
        print,
        io.stdout,
        coroutine.create(print),
        awaitable,
      } do
        assert.is_false(ev.is_promise(value))
      end
      assert.is_false(ev.is_promise(nil))
    end)

    it("cannot be settled by hand when a task, a chain or a combinator will settle it", function()
      local gate = ev.promise()
      for _, p in ipairs { spawn(await, gate), gate:next(tostring), ev.race { gate } } do
        assert.matches("cancel", failure_of(ev.resolve, p, 1))
        assert.matches("cancel", failure_of(ev.reject, p, "no"))
        assert.equal("pending", p:state())
      end
      gate:resolve(1)
    end)

    it("is collected with its values once nothing refers to it", function()
      local weak = setmetatable({}, { __mode = "v" })
      await(spawn(function()
        local p, value = ev.promise(), {}
        weak.promise, weak.value, weak.pending = p, value, ev.promise()
        p:resolve(value)
        await(p)
      end))
      collectgarbage()
      collectgarbage()
      assert.is_nil(next(weak))
    end)

    describe("that is resolved with a promise", function()
      it("stays pending until that one is fulfilled, and takes all its values", function()
        local outer, inner = ev.promise(), ev.promise()
        assert.is_true(outer:resolve(inner))
        await(sleep(0))
        assert.equal("pending", outer:state())
        inner:resolve(1, nil, 3)
        assert.same({ 1, nil, 3, n = 3 }, table.pack(await(outer)))
      end)

      it("takes that one's error", function()
        local outer, inner, err = ev.promise(), ev.promise(), {}
        outer:resolve(inner)
        inner:reject(err)
        assert.equal(err, failure_of(outer))
      end)

      it("takes the outcome of one that has settled already", function()
        local kept, broken, a, b = ev.promise(), ev.promise(), ev.promise(), ev.promise()
        kept:resolve "yes"
        broken:reject "no"
        a:resolve(kept)
        b:resolve(broken)
        assert.equal("yes", await(a))
        assert.equal("no", failure_of(b))
      end)

      it("ignores later attempts to settle it", function()
        local outer, inner = ev.promise(), ev.promise()
        outer:resolve(inner)
        assert.is_false(outer:resolve "other")
        assert.is_false(outer:reject "other")
        inner:resolve "adopted"
        assert.equal("adopted", await(outer))
      end)

      it("passes its waiters on to a sleep", function()
        local outer, started = ev.promise(), ev.now()
        local waiter = spawn(await, outer)
        outer:resolve(sleep(3))
        await(waiter)
        assert.is_true(ev.now() - started >= 3)
      end)

      it("does not adopt one among several values, or an error", function()
        local pair, broken, inner = ev.promise(), ev.promise(), ev.promise()
        pair:resolve(inner, 2)
        broken:reject(inner)
        assert.equal(inner, (await(pair)))
        assert.equal(inner, failure_of(broken))
      end)

      it("does not adopt a look-alike", function()
        local p, fake = ev.promise(), setmetatable({ next = error }, { __await = error })
        p:resolve(fake)
        assert.equal(fake, await(p))
      end)
    end)
  end)
end)
