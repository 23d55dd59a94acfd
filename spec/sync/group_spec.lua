local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep = ev.await, ev.sleep
local failure_of, in_task = helpers.failure_of, helpers.in_task

-- Waits until it is cancelled, then takes a while to clean up.
local function linger(log, name)
  local _ <close> = setmetatable({}, {
    __close = function()
      ev.shield(await, sleep(2))
      table.insert(log, name)
    end,
  })
  await(ev.promise())
end

local function fail_soon(err)
  await(sleep(1))
  error(err, 0)
end

describe("a group", function()
  helpers.each_mode(function()
    it("gives its body's results once every child has ended", function()
      local log = {}
      local group = ev.group(function(g, first)
        g:spawn(function(name)
          await(sleep(2))
          g:spawn(function()
            await(sleep(2))
            table.insert(log, "grandchild")
          end)
          table.insert(log, name)
        end, "child")
        return first, nil, 3
      end, 1)
      assert.same({ 1, nil, 3, n = 3 }, table.pack(await(group)))
      assert.same({ "child", "grandchild" }, log)
    end)

    it("fails with the first failure, after the others have cleaned up", function()
      local log, err = {}, {}
      local group = ev.group(function(g)
        g:spawn(linger, log, "child")
        g:spawn(fail_soon, err)
        linger(log, "body")
      end)
      assert.equal(err, failure_of(group))
      assert.same({ "child", "body" }, log)
    end)

    it("cancels its children when the body fails", function()
      local log = {}
      local group = ev.group(function(g)
        g:spawn(linger, log, "child")
        error("body", 0)
      end)
      assert.equal("body", failure_of(group))
      assert.same({ "child" }, log)
    end)

    it("reports a later failure, but not the first one passed on", function()
      local reports <close> = helpers.collect_reports()
      local group = ev.group(function(g)
        g:spawn(function()
          pcall(await, ev.promise())
          error("later", 0)
        end)
        await(g:spawn(fail_soon, "first"))
      end)
      assert.equal("first", failure_of(group))
      ev.run()
      assert.equal(1, #reports)
      assert.equal("later", reports[1].err)
    end)

    it("knows a child that cancels the group before its first wait", function()
      local log = {}
      await(ev.group(function(g)
        g:spawn(function()
          g:cancel()
          linger(log, "child")
        end)
      end))
      assert.same({ "child" }, log)
    end)

    it("starts nothing once it is cancelled", function()
      local started, late = false, nil
      await(ev.group(function(g)
        g:cancel()
        late = g:spawn(function()
          started = true
        end)
      end))
      assert.equal("cancelled", failure_of(late).code)
      assert.is_false(started)
    end)

    it("takes a cancelled or timed-out child for no failure", function()
      local log = {}
      local code = await(ev.group(function(g)
        g:spawn(linger, log, "cancelled"):cancel()
        return failure_of(ev.timeout(g:spawn(linger, log, "timed out"), 20)).code
      end))
      table.sort(log)
      assert.equal("timeout", code)
      assert.same({ "cancelled", "timed out" }, log)
    end)

    it("is fulfilled with nothing when g:cancel() cuts the body short", function()
      local log, handle = {}, nil
      local group = ev.group(function(g)
        handle = g
        linger(log, "body")
      end)
      handle:cancel()
      assert.equal(0, select("#", await(group)))
      assert.same({ "body" }, log)
    end)

    it("is rejected, after the clean-up, when its promise is cancelled", function()
      local log = {}
      local group = ev.group(function(g)
        g:spawn(linger, log, "child")
      end)
      assert.is_true(group:cancel())
      assert.equal("cancelled", failure_of(group).code)
      assert.same({ "child" }, log)
    end)

    it("is cancelled with the task that awaits it", function()
      local log, group = {}, nil
      local task = ev.spawn(function()
        group = ev.group(function(g)
          g:spawn(linger, log, "child")
        end)
        await(group)
      end)
      task:cancel()
      assert.equal("cancelled", failure_of(group).code)
      assert.same({ "child" }, log)
    end)

    it("passes a failure up through a thousand groups", function()
      local function nest(_, depth)
        return depth == 0 and fail_soon "deep" or await(ev.group(nest, depth - 1))
      end
      assert.equal("deep", failure_of(ev.group(nest, 1000)))
    end)

    it("refuses bad input, and a spawn once it has ended", function()
      local g = await(ev.group(function(g)
        assert.matches("function expected", failure_of(g.spawn, g, 1))
        return g
      end))
      assert.matches("the group has ended", failure_of(g.spawn, g, print))
      assert.matches("group expected", failure_of(g.spawn, print))
      assert.matches("function expected", failure_of(ev.group))
    end)
  end)
end)

describe("map", function()
  helpers.each_mode(function()
    it("keeps keys, marks holes and leaves its input alone", function()
      local function label(value, key)
        await(sleep(3 - value))
        return value ~= 2 and key .. "=" .. value or nil
      end
      local list = { 1, 2, 3 }
      assert.same({ "1=1", nil, "3=3", n = 3 }, await(ev.map(list, label)))
      assert.same({ 1, 2, 3 }, list)
      assert.same({ a = "a=1", c = "c=3" }, await(ev.map({ a = 1, c = 3 }, label, { limit = 1 })))
      assert.same({}, await(ev.map({}, label)))
    end)

    it("holds exactly `limit` tasks at a time", function()
      local items, most = {}, 0
      for i = 1, 200 do
        items[i] = i
      end
      local tasks = setmetatable({}, { __mode = "k" })
      local results = await(ev.map(items, function(item)
        tasks[coroutine.running()] = true
        await(sleep(0))
        if item % 50 == 0 then
          collectgarbage()
          local count = 0
          for _ in pairs(tasks) do
            count = count + 1
          end
          most = math.max(most, count)
        end
        return item
      end, { limit = 1 }))
      assert.same(items, results)
      assert.equal(1, most)

      local running = 0
      await(ev.map(items, function()
        running = running + 1
        most = math.max(most, running)
        await(sleep(0))
        running = running - 1
      end, { limit = 7 }))
      assert.equal(7, most)
    end)

    it("counts an item that returns a promise as running until that settles", function()
      local gate, started = ev.promise(), 0
      local map = ev.map({ 1, 2, 3 }, function()
        started = started + 1
        return gate
      end, { limit = 2 })
      await(sleep(1))
      assert.equal(2, started)
      gate:resolve "open"
      assert.same({ "open", "open", "open" }, await(map))
    end)

    it("starts no more after a failure, and settles after the clean-up", function()
      local log = {}
      local map = ev.map({ linger, fail_soon, linger }, function(fn, key)
        fn(log, key)
      end, { limit = 2 })
      assert.equal(log, failure_of(map))
      assert.same({ 1 }, log)
    end)

    it("can be cancelled, and is when an item is", function()
      local log = {}
      local map = ev.map({ log, log, log }, linger, { limit = 2 })
      map:cancel()
      assert.equal("cancelled", failure_of(map).code)
      assert.equal(2, #log)

      local gate = ev.promise()
      map = ev.map({ gate, ev.promise() }, await)
      gate:cancel()
      assert.equal("cancelled", failure_of(map).code)
    end)

    it("refuses bad input", function()
      for _, limit in ipairs { 0, -1, 1.5, 0 / 0 } do
        assert.matches(
          "limit must be .* at least 1",
          failure_of(ev.map, {}, print, { limit = limit })
        )
      end
      assert.matches("unknown option 'limt'", failure_of(ev.map, {}, print, { limt = 1 }))
      assert.matches("table expected", failure_of(ev.map, nil, print))
      assert.matches("function expected", failure_of(ev.map, {}))
    end)
  end)
end)

describe("every", function()
  local virtual_time = require("evloop.debug").virtual_time

  local function beats(work)
    return virtual_time(function()
      local start, times = ev.now(), {}
      local ticker = ev.every(100, function()
        table.insert(times, ev.now() - start)
        return work()
      end)
      await(sleep(650))
      ticker:cancel()
      assert.equal("cancelled", failure_of(ticker).code)
      return times
    end)
  end

  helpers.each_mode(function()
    it(
      "does not drift",
      in_task(function()
        local times = beats(function()
          await(sleep(30))
        end)
        assert.same({ 100, 200, 300, 400, 500, 600 }, times)
      end)
    )

    it(
      "awaits a promise that a call returns, and skips the beats that it overran",
      in_task(function()
        local times = beats(function()
          return sleep(130)
        end)
        assert.same({ 100, 300, 500 }, times)
      end)
    )

    it("ends with the first failure, even at a pace that it cannot keep", function()
      local calls = 0
      local ticker = ev.every(1e-6, function()
        calls = calls + 1
        return calls == 50 and error("enough", 0)
      end)
      assert.equal("enough", failure_of(ticker))
      assert.equal(50, calls)
    end)

    it("refuses bad input", function()
      for _, ms in ipairs { 0, -1, 0 / 0, "1" } do
        assert.matches("positive number", failure_of(ev.every, ms, print))
      end
      assert.matches("function expected", failure_of(ev.every, 1))
    end)
  end)
end)
