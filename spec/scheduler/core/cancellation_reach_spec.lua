local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of = helpers.failure_of

local function combined_by(name)
  return function(p)
    return ev[name] { p }
  end
end

-- The ways in which a task can come to wait for `p`.
local routes = {
  ["a direct await"] = function(p)
    return p
  end,
  await_all = combined_by "await_all",
  await_any = combined_by "await_any",
  await_all_settled = combined_by "await_all_settled",
  race = combined_by "race",
  first = combined_by "first",
  timeout = function(p)
    return ev.timeout(p, 60000)
  end,
  next = function(p)
    return p:next(tostring)
  end,
  catch = function(p)
    return p:catch(tostring)
  end,
  finally = function(p)
    return p:finally(os.time)
  end,
  ["several layers"] = function(p)
    return ev.race { ev.await_all({ ev.timeout(p, 60000), sleep(60000) }):next(tostring) }
  end,
}

-- Cancels a task that waits, by `route`, for what `start` gives it, and returns that.
local function cancel_parent_of(start, route)
  local awaited
  local parent = spawn(function()
    awaited = start()
    await(route(awaited))
  end)
  parent:cancel()
  assert.equal("cancelled", failure_of(parent).code)
  await(sleep(0))
  return awaited
end

describe("cancellation", function()
  helpers.each_mode(function()
    for name, route in pairs(routes) do
      describe("through " .. name, function()
        local gate
        before_each(function()
          gate = ev.promise()
        end)

        local function start_child()
          return spawn(await, gate)
        end

        local function assert_spared(child)
          gate:resolve "spared"
          assert.equal("spared", await(child))
        end

        it("reaches a task that the cancelled one started", function()
          assert.equal("cancelled", failure_of(cancel_parent_of(start_child, route)).code)
        end)

        it("spares a task that another started", function()
          local foreign = start_child()
          assert_spared(cancel_parent_of(function()
            return foreign
          end, route))
        end)

        it("spares a shared task", function()
          assert_spared(cancel_parent_of(function()
            return start_child():shared()
          end, route))
        end)

        it("spares a task that somebody else waits on", function()
          assert_spared(cancel_parent_of(function()
            local child = start_child()
            spawn(await, child)
            return child
          end, route))
        end)

        it("only takes a waiter from a plain promise or a sleep", function()
          assert.equal("pending", cancel_parent_of(ev.promise, route):state())
          assert.equal(
            "pending",
            cancel_parent_of(function()
              return sleep(60000)
            end, route):state()
          )
        end)
      end)
    end

    it("reaches grandchildren, and each cleans up once", function()
      local cleaned = {}
      local function descend(depth)
        local _ <close> = setmetatable({}, {
          __close = function()
            cleaned[depth] = (cleaned[depth] or 0) + 1
          end,
        })
        await(depth < 4 and spawn(descend, depth + 1) or sleep(60000))
      end
      spawn(descend, 1):cancel()
      ev.run()
      assert.same({ 1, 1, 1, 1 }, cleaned)
    end)

    it("reaches a child whose promise the task returned", function()
      local child
      local parent = spawn(function()
        child = spawn(await, sleep(60000))
        return child
      end)
      parent:cancel()
      assert.equal("cancelled", failure_of(parent).code)
      assert.equal("cancelled", failure_of(child).code)
    end)

    it("reaches every input of a combinator that is cancelled itself", function()
      local a, b = spawn(await, sleep(60000)), spawn(await, sleep(60000))
      local all = ev.await_all { a, b, a }
      assert.is_true(all:cancel())
      for _, p in ipairs { all, a, b } do
        assert.equal("cancelled", failure_of(p).code)
      end
    end)

    it("spares a child that the task was not waiting for", function()
      local gate, child = ev.promise(), nil
      local parent = spawn(function()
        child = spawn(await, gate)
        await(ev.promise())
      end)
      parent:cancel()
      failure_of(parent)
      gate:resolve "spared"
      assert.equal("spared", await(child))
    end)

    it("works on a shared task when it is asked directly", function()
      local task = spawn(await, sleep(60000)):shared()
      assert.is_true(task:cancel())
      assert.equal("cancelled", failure_of(task).code)
    end)

    it("does not pass up: the waiter sees an error, and can go on", function()
      local child = spawn(await, ev.promise())
      local parent = spawn(function()
        local err = failure_of(child)
        await(sleep(0))
        return err.code
      end)
      child:cancel()
      assert.equal("cancelled", await(parent))
    end)
  end)
end)
