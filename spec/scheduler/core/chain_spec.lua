-- :next, :catch and :finally, with the cases of Promises/A+ 2.2 and 2.3 that apply to Lua.
local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep = ev.await, ev.sleep
local failure_of, in_task = helpers.failure_of, helpers.in_task

local function raises(err)
  return function()
    error(err, 0)
  end
end

local function returns(value)
  return function()
    return value
  end
end

local function never()
  error "the wrong handler ran"
end

-- A source can settle before its handlers are attached, just after, or turns later.
local timings = {
  {
    "beforehand",
    function(settle, attach)
      settle()
      return attach()
    end,
  },
  {
    "at once",
    function(settle, attach)
      local chained = attach()
      settle()
      return chained
    end,
  },
  {
    "later",
    function(settle, attach)
      local chained = attach()
      await(sleep(0))
      settle()
      return chained
    end,
  },
}

describe("a chain", function()
  helpers.each_mode(function()
    for _, timing in ipairs(timings) do
      local function chain(how, values, method, ...)
        local source, handlers = ev.promise(), table.pack(...)
        return timing[2](function()
          source[how](source, table.unpack(values, 1, values.n))
        end, function()
          return source[method](source, table.unpack(handlers, 1, handlers.n))
        end)
      end

      describe("on a source that settles " .. timing[1], function()
        it("gives on_ok every value", function()
          local values = table.pack(1, nil, 3, nil)
          assert.same(values, await(chain("resolve", values, "next", table.pack, never)))
        end)

        it("gives on_error the error alone, and recovers with its result", function()
          assert.same({ "no", n = 1 }, await(chain("reject", { "no" }, "next", never, table.pack)))
          assert.same({ "no", n = 1 }, await(chain("reject", { "no" }, "catch", table.pack)))
        end)

        it("passes the outcome on where there is no handler for it", function()
          assert.same({ 1, 2 }, { await(chain("resolve", { 1, 2 }, "next")) })
          assert.same({ 1, 2 }, { await(chain("resolve", { 1, 2 }, "next", nil, never)) })
          assert.same({ 1, 2 }, { await(chain("resolve", { 1, 2 }, "catch", never)) })
          assert.equal("no", failure_of(chain("reject", { "no" }, "next")))
          assert.equal("no", failure_of(chain("reject", { "no" }, "next", never)))
        end)

        it("is rejected with what a handler raises", function()
          local err = {}
          assert.equal(err, failure_of(chain("resolve", {}, "next", raises(err), never)))
          assert.equal(err, failure_of(chain("reject", { "no" }, "next", never, raises(err))))
        end)

        it(
          "runs a handler once, and not before the next turn",
          in_task(function()
            local calls = 0
            local function count()
              calls = calls + 1
            end
            for before, case in ipairs {
              { "resolve", "next" },
              { "reject", "catch" },
              { "resolve", "finally" },
            } do
              local chained = chain(case[1], { "value" }, case[2], count)
              assert.equal(before - 1, calls)
              await(chained)
              await(sleep(0))
              assert.equal(before, calls)
            end
          end)
        )

        it("runs finally with no arguments, and keeps the outcome", function()
          local counts = {}
          local function clean_up(...)
            counts[#counts + 1] = select("#", ...)
            return "ignored"
          end
          assert.same({ 1, 2 }, { await(chain("resolve", { 1, 2 }, "finally", clean_up)) })
          assert.equal("no", failure_of(chain("reject", { "no" }, "finally", clean_up)))
          assert.same({ 0, 0 }, counts)
        end)

        it("is rejected with what finally raises", function()
          assert.equal("worse", failure_of(chain("resolve", { 1 }, "finally", raises "worse")))
          assert.equal("worse", failure_of(chain("reject", { "bad" }, "finally", raises "worse")))
        end)
      end)
    end

    it("is a new promise, pending for as long as its source is", function()
      local source = ev.promise()
      local chained = source:next(never, never)
      await(sleep(1))
      assert.not_equal(source, chained)
      assert.equal("pending", chained:state())
      chained:cancel()
    end)

    it(
      "runs the handlers of one source in order, whatever the earlier ones do",
      in_task(function()
        local source, order = ev.promise(), {}
        local function note(name)
          order[#order + 1] = name
          return name
        end
        local chains = {
          source:next(function()
            source:next(function()
              note "attached by a handler"
            end)
            return note "a"
          end),
          source:next(function()
            error(note "b", 0)
          end),
          source:next(function()
            return note "c"
          end),
        }
        source:resolve()
        assert.equal("a", await(chains[1]))
        assert.equal("b", failure_of(chains[2]))
        assert.equal("c", await(chains[3]))
        await(source:next(returns()))
        assert.same({ "a", "b", "c", "attached by a handler" }, order)
      end)
    )

    it("is fulfilled with all that a handler returns", function()
      local chained = sleep(0):next(function()
        return nil, 2, nil
      end)
      assert.same({ nil, 2, nil, n = 3 }, table.pack(await(chained)))
    end)

    it("adopts a promise that a handler returns", function()
      local kept, broken = ev.promise(), ev.promise()
      local a, b = sleep(0):next(returns(kept)), sleep(0):next(returns(broken))
      await(sleep(1))
      assert.same({ "pending", "pending" }, { a:state(), b:state() })
      kept:resolve(1, 2)
      broken:reject "no"
      assert.same({ 1, 2 }, { await(a) })
      assert.equal("no", failure_of(b))
    end)

    it("takes a table with a next field as a plain value", function()
      local fake = { next = never }
      assert.equal(fake, await(sleep(0):next(returns(fake))))
    end)

    it(
      "is rejected when a handler returns the chain itself",
      in_task(function()
        local chained
        chained = sleep(0):next(function()
          return chained
        end)
        assert.matches("itself", tostring(failure_of(chained)))
      end)
    )

    it("lets handlers await", function()
      local function slowly(handler)
        return function(...)
          await(sleep(1))
          return handler(...)
        end
      end
      local cleaned = false
      local recovered = sleep(0):next(slowly(raises "no")):catch(slowly(string.upper))
      local chained = recovered:finally(slowly(function()
        cleaned = true
      end))
      assert.equal("NO", await(chained))
      assert.is_true(cleaned)
    end)

    it("waits for a promise that finally returns", function()
      local source, gate = ev.promise(), ev.promise()
      source:resolve "kept"
      local chained = source:finally(returns(gate))
      await(sleep(1))
      assert.equal("pending", chained:state())
      gate:resolve "ignored"
      assert.equal("kept", await(chained))
    end)

    it("refuses a handler that is neither a function nor nil", function()
      local p = ev.promise()
      assert.matches("function", failure_of(p.next, p, 5))
      assert.matches("function", failure_of(p.next, p, nil, "text"))
      assert.matches("function", failure_of(p.catch, p, {}))
      assert.matches("function", failure_of(p.finally, p, true))
    end)
  end)
end)
