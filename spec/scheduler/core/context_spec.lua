local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await = ev.await

describe("a context", function()
  helpers.each_mode(function()
    helpers.each_caller(function(it)
      -- A variable that is set to "then", and a function that reads it.
      local function variable()
        local context = ev.context "default"
        context:set "then"
        return context, function()
          return context:get()
        end
      end

      it("has its default until it is set, even to nil or false", function()
        local context = ev.context "default"
        assert.is_nil(ev.context():get())
        assert.equal("default", context:get())
        context:set(false)
        assert.is_false(context:get())
        context:set(nil)
        assert.is_nil(context:get())
        assert.is_nil(await(ev.spawn(context.get, context)))
      end)

      it("gives tasks and handlers the values from when they were made", function()
        local context, get = variable()
        local gate, finally_saw = ev.promise(), nil
        local all = ev.await_all {
          ev.spawn(function()
            pcall(await, gate)
            return get()
          end),
          gate:next(nil, get),
          gate:catch(get):finally(function()
            finally_saw = get()
          end),
        }
        context:set "now"
        gate:reject "planned"
        assert.same({ "then", "then", "then" }, await(all))
        assert.equal("then", finally_saw)
      end)

      it("shows a set to no other task", function()
        local context, get = variable()
        local function keep(value)
          context:set(value)
          await(ev.sleep(0))
          return get()
        end
        assert.same({ 1, 2 }, await(ev.await_all { ev.spawn(keep, 1), ev.spawn(keep, 2) }))
        assert.equal("then", get())
      end)

      it("gives a group's child the values of the code that spawns it", function()
        local context, get = variable()
        local seen = await(ev.group(function(group)
          local first = group:spawn(get)
          context:set "in the body"
          return { await(first), await(group:spawn(get)) }
        end))
        assert.same({ "then", "in the body" }, seen)
      end)

      it("gives the late items of a map the values from its call", function()
        local context, get = variable()
        local map = ev.map({ 1, 2, 3 }, function(item)
          local seen = get()
          context:set(item)
          await(ev.sleep(0))
          return seen
        end, { limit = 1 })
        context:set "now"
        assert.same({ "then", "then", "then" }, await(map))
      end)

      it("reaches the function of every", function()
        local context, get = variable()
        local seen = ev.promise()
        local ticker = ev.every(1, function()
          seen:resolve(get())
        end)
        context:set "now"
        assert.equal("then", await(seen))
        ticker:cancel()
      end)

      it("is shared with a generator, and with the call of with_timeout", function()
        local context, get = variable()
        assert.equal("then", ev.coroutine.wrap(get)())
        assert.equal("then", ev.with_timeout(60000, get))
        ev.with_timeout(60000, context.set, context, "inside")
        assert.equal("inside", get())
      end)

      it("keeps a value that was set in a call of with_timeout that fails", function()
        local context, get = variable()
        for value, ending in pairs { raised = error, expired = ev.await } do
          helpers.failure_of(ev.with_timeout, 1, function()
            context:set(value)
            ending(ev.promise())
          end)
          assert.equal(value, get())
        end
      end)

      it("keeps it for the task whose generator has failed, and not for its closer", function()
        local context, get = variable()
        local generator = ev.coroutine.create(ev.with_timeout)
        assert.is_false((ev.coroutine.resume(generator, 60000, function()
          context:set "inside"
          error "broken"
        end)))
        assert.equal("inside", get())
        context:set "later"
        ev.coroutine.close(generator)
        assert.equal("later", get())
      end)

      it("names a bad argument", function()
        local context = ev.context()
        assert.matches("value expected", helpers.failure_of(context.set, context))
        assert.matches("context expected", helpers.failure_of(context.get, {}))
      end)
    end)

    it("gives on_error the values of the task that failed, or else its own", function()
      local context, seen = ev.context(), {}
      context:set "handler's"
      ev.on_error(function(err)
        seen[err] = context:get()
      end)
      context:set "later"
      ev.spawn(function()
        context:set "task's"
        error("task", 0)
      end)
      ev.promise():reject "promise"
      ev.run()
      assert.same({ task = "task's", promise = "handler's" }, seen)
    end)

    it("lets go of a value with the last task that has it", function()
      local context, values = ev.context(), setmetatable({}, { __mode = "k" })
      ev.run(function()
        context:set {}
        values[context:get()] = true
        ev.spawn(await, ev.sleep(0))
      end)
      collectgarbage()
      collectgarbage()
      assert.is_nil(next(values))
    end)
  end)
end)
