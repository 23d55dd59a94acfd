-- What crosses between a worker's state and its owner's, and what does not.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local worker = require "evloop.worker"
local await, failure_of = ev.await, helpers.failure_of

local function echo(...)
  return ...
end

local function chain(depth, last)
  for _ = 1, depth do
    last = { next = last }
  end
  return last
end

helpers.each_mode(function()
  local function spec(name, body)
    it(name, function()
      local w <close> = worker.current():create_worker()
      body(w)
    end)
  end

  describe("a copy", function()
    spec("is made at the call, and arguments are the job's to change", function(w)
      local list = { 1 }
      local job = w:work(function(copy)
        copy[2] = "theirs"
        return copy
      end, list)
      list[1] = "ours"
      assert.same({ 1, "theirs" }, await(job))
      assert.same({ "ours" }, list)
    end)

    spec("shares parts between upvalues and arguments", function(w)
      local shared = {}
      assert.is_true(await(w:work(function(a, b)
        return a == shared and b[1] == shared
      end, shared, { shared })))
    end)

    spec("takes thousands of values, and long strings", function(w)
      local text = ("\0\255x"):rep(1 << 20)
      assert.is_true(text == await(w:work(echo, text)))
      assert.equal(5000, select("#", await(w:work(echo, table.unpack({}, 1, 5000)))))
    end)

    spec("takes tables, metatables and closures nested 100,000 deep", function(w)
      local deep = "end"
      for level = 1, 100000 do
        local inner = deep
        deep = level % 3 == 0 and { inner }
          or level % 3 == 1 and setmetatable({}, { inner })
          or function()
            return inner
          end
      end
      local copy, depth = await(w:work(function()
        return deep
      end)), 0
      while copy ~= "end" do
        copy, depth =
          type(copy) == "function" and copy() or (getmetatable(copy) or copy)[1], depth + 1
      end
      assert.equal(100000, depth)
    end)

    spec("runs no metamethod, and is not finalised", function(w)
      local class = {
        __metatable = "locked",
        __gc = function()
          rawset(_G, "finalised", true)
        end,
      }
      for _, event in ipairs { "__index", "__newindex", "__pairs", "__len", "__eq" } do
        class[event] = error
      end
      local object = setmetatable({ 1, a = 2 }, class)
      assert.equal(
        "function",
        await(w:work(function(_, copy)
          return type(debug.getmetatable(copy).__gc)
        end, class, object))
      )
      class.__gc = nil
      assert.is_nil(await(w:work(function()
        collectgarbage()
        return rawget(_G, "finalised")
      end)))
    end)

    spec("keeps evloop's errors what they are", function(w)
      local err = failure_of(ev.timeout(ev.promise(), 0))
      local sleep = ev.sleep(60000)
      sleep:cancel()
      local copy, cancelled = await(w:work(echo, err, failure_of(sleep)))
      assert.same({ err.code, tostring(err) }, { copy.code, tostring(copy) })
      assert.is_true(rawequal(failure_of(sleep), cancelled))
    end)

    spec("has the worker's globals, and takes a script's own by value", function(w)
      local function helper()
        return "copied"
      end
      rawset(_G, "script_helper", helper)
      local job = w:work(function()
        return rawget(_G, "script_helper"), helper()
      end)
      rawset(_G, "script_helper", nil)
      assert.same({ nil, "copied" }, { await(job) })
    end)
  end)

  describe("crossing by name", function()
    spec("holds for modules and their functions", function(w)
      local named = { math, math.floor, print, _G, ev, ev.await, worker.job, worker.NOOP }
      for _, value in ipairs(named) do
        assert.is_true(rawequal(value, await(w:work(echo, value))))
      end
      assert.is_true(await(w:work(function(module)
        return module == require "string"
      end, string)))
    end)

    it("holds for a module's classes, while its plain data is copied", function()
      local module = require "spec.support.shapes"
      module.settings.unit = "cm"
      local w <close> = worker.current():create_worker()
      local square, unit, their_unit = await(w:work(function(new, settings)
        return new(3), settings.unit, module.settings.unit
      end, module.square, module.settings))
      assert.is_true(rawequal(module.Square, getmetatable(square)))
      assert.same({ 9, "cm", "m", 0 }, { square:area(), unit, their_unit, module.count() })
    end)

    spec("holds for a module's sentinels", function(w)
      local json, module = require "dkjson", require "spec.support.shapes"
      local text, same, null, none = await(w:work(function(list, sentinel)
        return json.encode(list),
          list[1] == json.null and sentinel == module.NONE,
          list[1],
          sentinel
      end, { json.null }, module.NONE))
      assert.same({ "[null]", true }, { text, same })
      assert.is_true(rawequal(json.null, null) and rawequal(module.NONE, none))
    end)

    spec("does not hold for a module's empty table once either side has filled it", function(w)
      local module = require "spec.support.shapes"
      assert.same(
        { "theirs" },
        await(w:work(function()
          module.log[1] = "theirs"
          return module.log
        end))
      )
      assert.equal(0, await(w:work(rawlen, module.log)))
      module.log[1] = "ours"
      local job = w:work(table.concat, module.log)
      module.log[1] = nil
      assert.equal("ours", await(job))
    end)

    spec("fails the job if the worker cannot load the module", function(w)
      package.loaded.only_here = {}
      local job = w:work(echo, package.loaded.only_here)
      package.loaded.only_here = nil
      assert.matches("module 'only_here' not found", failure_of(await, job))
    end)
  end)

  describe("a refusal", function()
    local function refusal(w, ...)
      local err = failure_of(function(...)
        w:work(...)
      end, ...)
      local path, what =
        err:match "^spec.worker.copy_spec.lua:%d+: cannot copy (.*) to another .* is a (.*)"
      return path and path .. ": " .. what or err
    end

    spec("names the argument, and the path within it", function(w)
      local file, co = io.stdout, coroutine.create(print)
      local looped = { list = { 1, { co = co } } }
      looped.list[2].top = looped
      for expected, value in pairs {
        [": file handle"] = file,
        [": coroutine"] = co,
        [": C function that no module holds"] = ("x"):gmatch "x",
        [".list[2].co: coroutine"] = looped,
        ["'s key: file handle"] = { [file] = true },
        ["[a boolean]: file handle"] = { [true] = file },
        ["'s metatable.__index: file handle"] = setmetatable({}, { __index = file }),
        [".get's upvalue 'co': coroutine"] = {
          get = function()
            return co
          end,
        },
      } do
        assert.equal("argument 2" .. expected, refusal(w, echo, {}, value))
      end
      assert.equal("fine", await(w:work(echo, "fine")))
    end)

    spec("names the job's variable", function(w)
      local config = { logs = { io.stderr } }
      local path = refusal(w, function()
        return config
      end)
      assert.equal("the job's upvalue 'config'.logs[1]: file handle", path)
    end)

    spec("shortens a very long path", function(w)
      local path = refusal(w, echo, chain(100000, { file = io.stdout }))
      assert.equal("argument 1 ... " .. (".next"):rep(11) .. ".file: file handle", path)
    end)

    spec("of a result fails the job", function(w)
      local job = w:work(function()
        return 1, { out = io.stdout }
      end)
      assert.matches("cannot copy result 2.out", failure_of(await, job))
    end)
  end)

  describe("a change to a copied upvalue", function()
    spec("fails the job, at any depth, naming the place", function(w)
      local count, t, deep = 1, { list = { 1, 2 }, inner = {} }, chain(20000, {})
      local function bump()
        count = count + 1
      end
      for _, case in ipairs {
        { "'count'", bump },
        {
          "'count'",
          function()
            count = 1.0
          end,
        },
        {
          "'bump''s upvalue 'count'",
          function()
            bump()
          end,
        },
        {
          "'t'",
          function()
            t.inner = {}
          end,
        },
        {
          "'t'.list",
          function()
            t.list[3] = 3
          end,
        },
        {
          "'t'.list",
          function()
            t.list[2] = nil
          end,
        },
        {
          "'t'.list",
          function()
            t.list[1], t.list[2] = 2, 1
          end,
        },
        {
          "'t'.inner",
          function()
            setmetatable(t.inner, {})
          end,
        },
        {
          "'t'.inner",
          function()
            await(ev.sleep(1))
            t.inner.late = false
          end,
        },
        {
          ".next.next",
          function()
            local last = deep
            while last.next do
              last = last.next
            end
            last.mark = true
          end,
        },
      } do
        for _ = 1, 2 do
          assert.matches(
            case[1] .. " was changed, but it is a copy",
            failure_of(await, w:work(case[2])),
            1,
            true
          )
        end
      end
    end)

    spec("is none if it is undone, or made to a module", function(w)
      local t = { 0 / 0, a = 1 }
      assert.equal(
        1,
        await(w:work(function()
          for key = 2, 100 do
            t[key] = key
            t[key] = nil
          end
          rawset(worker, "mark", t.a)
          return rawget(worker, "mark")
        end))
      )
    end)

    spec("by the owner is seen by the next job", function(w)
      local t = { 0 }
      local function read()
        return t[1]
      end
      for number = 1, 20 do
        t[1] = number % 3
        assert.equal(t[1], await(w:work(read)))
      end
    end)
  end)
end)
