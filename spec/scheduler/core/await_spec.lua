local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

local later = ev.async(function(...)
  await(sleep(1))
  return ...
end)

local function as_it_is(body)
  return body
end

local function awaitable(get_promise)
  return setmetatable({}, { __await = get_promise })
end

local function in_a_c_call(fn)
  string.gsub("x", ".", function()
    fn()
  end)
end

local function in_a_finaliser(fn)
  local outcome
  setmetatable({}, {
    __gc = function()
      outcome = { pcall(fn) }
    end,
  })
  repeat
    collectgarbage()
  until outcome
  assert(table.unpack(outcome))
end

describe("await", function()
  helpers.each_mode(function()
    for place, wrap in pairs { ["main code"] = as_it_is, ["a task"] = in_task } do
      describe("in " .. place, function()
        it(
          "returns anything but a promise as it is",
          wrap(function()
            for _, value in ipairs { false, 1, "text", {}, print, io.stdout } do
              assert.equal(value, await(value))
            end
            assert.is_nil(await(nil))
          end)
        )

        it(
          "waits for the promise that __await gives",
          wrap(function()
            local object = awaitable(function(self)
              return later(self.name, 2)
            end)
            object.name = "one"
            assert.same({ "one", 2 }, { await(object) })
          end)
        )

        it(
          "refuses a call with a colon",
          wrap(function()
            assert.matches("not with a colon", failure_of(ev.await, ev, ev.sleep(1)))
          end)
        )

        it(
          "raises what __await raises",
          wrap(function()
            local object = awaitable(function()
              error("no promise today", 0)
            end)
            assert.equal("no promise today", failure_of(await, object))
          end)
        )

        it(
          "works beneath pcall, xpcall, metamethods and iterators",
          wrap(function()
            local lazy = setmetatable({}, {
              __index = function(_, key)
                return await(later(key))
              end,
            })
            local function count(limit, i)
              return await(later(i < limit and i + 1 or nil))
            end
            local sum = 0
            for i in count, 3, 0 do
              sum = sum + i
            end
            assert.equal(6, sum)
            assert.equal("key", lazy.key)
            assert.same({ true, 1 }, { pcall(await, later(1)) })
            assert.same({ true, 2 }, { xpcall(await, debug.traceback, later(2)) })
          end)
        )

        it(
          "is refused in a finaliser",
          wrap(function()
            assert.matches(
              "finaliser",
              failure_of(in_a_finaliser, function()
                await(sleep(1))
              end)
            )
          end)
        )
      end)
    end

    describe("outside any task", function()
      it("lets tasks run while it blocks", function()
        local gate = ev.promise()
        spawn(function()
          gate:resolve(await(later "opened"))
        end)
        assert.equal("opened", await(gate))
      end)

      it("returns as soon as its own promise settles", function()
        local slow = spawn(await, sleep(60000))
        assert.equal("quick", await(later "quick"))
        assert.is_true(slow:cancel())
      end)

      for name, library in pairs { stock = coroutine, evloop = ev.coroutine } do
        it("blocks in a " .. name .. " coroutine, without yielding it", function()
          local generator = library.wrap(function()
            library.yield(await(later "first"))
            return await(later "second")
          end)
          assert.equal("first", generator())
          assert.equal("second", generator())
        end)
      end

      it("blocks beneath require", function()
        package.preload.slow_module = function()
          return await(later "loaded")
        end
        finally(function()
          package.preload.slow_module, package.loaded.slow_module = nil, nil
        end)
        assert.equal("loaded", (require "slow_module"))
      end)

      it("blocks in a sort comparator", function()
        local list = { 3, 1, 2 }
        table.sort(list, function(a, b)
          return await(later(a < b))
        end)
        assert.same({ 1, 2, 3 }, list)
      end)
    end)

    describe("in a task, where it cannot suspend", function()
      local obstacles = {
        ["a stock coroutine"] = {
          words = { "coroutine", "evloop%.coroutine" },
          enter = function(fn)
            coroutine.wrap(fn)()
          end,
        },
        ["a stock coroutine inside one of evloop's"] = {
          words = { "evloop%.coroutine" },
          enter = function(fn)
            ev.coroutine.wrap(coroutine.wrap(fn))()
          end,
        },
        ["one of evloop's coroutines inside a stock one"] = {
          words = { "evloop%.coroutine" },
          enter = function(fn)
            coroutine.wrap(ev.coroutine.wrap(fn))()
          end,
        },
        ["a C call"] = { words = { "C call", "spawn" }, enter = in_a_c_call },
        ["one of evloop's coroutines inside a C call"] = {
          words = { "C call" },
          enter = function(fn)
            in_a_c_call(ev.coroutine.wrap(fn))
          end,
        },
      }
      for name, obstacle in pairs(obstacles) do
        it(
          "names the cause and the fix in " .. name,
          in_task(function()
            for _, p in ipairs { ev.promise(), spawn(os.time) } do
              local err = failure_of(obstacle.enter, function()
                await(p)
              end)
              for _, word in ipairs(obstacle.words) do
                assert.matches(word, err)
              end
            end
          end)
        )

        it("leaves no waiter behind in " .. name, function()
          local refused, gate = ev.promise(), ev.promise()
          local task = spawn(function()
            for _, p in ipairs { refused, sleep(60000) } do
              failure_of(obstacle.enter, function()
                await(p)
              end)
            end
            return await(gate)
          end)
          refused:resolve "stray"
          await(sleep(1))
          gate:resolve "awaited"
          assert.equal("awaited", await(task))
        end)
      end

      it(
        "works in a task spawned from there",
        in_task(function()
          local from_c
          in_a_c_call(function()
            from_c = later "C"
          end)
          local from_coroutine = coroutine.wrap(later) "coroutine"
          assert.equal("C", await(from_c))
          assert.equal("coroutine", await(from_coroutine))
        end)
      )
    end)
  end)
end)
