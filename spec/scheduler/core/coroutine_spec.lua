local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn
local failure_of, in_task = helpers.failure_of, helpers.in_task

local on_close = helpers.on_close

-- Each script uses the library `co` and passes what it sees to `note`. Inside coroutines it calls
-- `pause`, which must make no difference whether it does nothing or awaits.
local scripts = {}

scripts["passes values in and out"] = function(co, note, pause)
  local thread = co.create(function(...)
    pause()
    note(co.yield(...))
    pause()
    note(co.yield())
    return nil, "end", nil
  end)
  note(type(thread), co.resume(thread, 1, nil, 3))
  note(co.resume(thread, nil, nil))
  note(co.resume(thread))
  note(co.resume(thread))
end

scripts["tells each status"] = function(co, note, pause)
  local outer
  outer = co.create(function()
    pause()
    note(co.status(outer), co.running() == outer, select(2, co.running()), co.isyieldable())
    co.wrap(function()
      pause()
      note(co.status(outer))
      note(co.resume(outer))
    end)()
    note(co.resume(outer))
    co.yield()
  end)
  for _ = 1, 3 do
    note(co.status(outer))
    note(co.resume(outer))
  end
end

scripts["returns errors from resume, and keeps the stack"] = function(co, note, pause)
  for _, err in ipairs { "text", { code = 1 }, 42 } do
    local thread = co.create(function()
      pause()
      error(err)
    end)
    note(co.resume(thread))
    note(co.status(thread), debug.getinfo(thread, 1, "l").currentline)
    note(co.close(thread))
  end
end

scripts["raises errors from wrap, after closing"] = function(co, note, pause)
  for _, err in ipairs { "text", { code = 1 } } do
    local wrapped = co.wrap(function()
      local _ <close> = on_close(function(_, cause)
        note("closed", cause)
      end)
      pause()
      error(err)
    end)
    for _ = 1, 2 do
      note(pcall(function()
        wrapped()
      end))
    end
  end
end

scripts["closes coroutines"] = function(co, note, pause)
  note(co.close(co.create(print)))
  for _, handler in ipairs {
    function()
      note "closed"
    end,
    function()
      error "in handler"
    end,
  } do
    local thread = co.create(function()
      local _ <close> = on_close(handler)
      pause()
      co.yield()
    end)
    co.resume(thread)
    note(co.close(thread))
    note(co.status(thread), co.close(thread))
  end
end

scripts["yields across pcall"] = function(co, note, pause)
  local wrapped = co.wrap(function()
    return pcall(function()
      pause()
      error(co.yield "inside", 0)
    end)
  end)
  note(wrapped())
  note(wrapped "thrown")
end

scripts["nests generators"] = function(co, note, pause)
  local function numbers(depth)
    return co.wrap(function()
      for value in depth > 0 and numbers(depth - 1) or string.gmatch("123", ".") do
        pause()
        co.yield(value .. depth)
      end
    end)
  end
  for value in numbers(4) do
    note(value)
  end
end

scripts["yields promises as plain values"] = function(co, note, pause)
  local p = ev.promise()
  note(p == co.wrap(function()
    pause()
    co.yield(p)
  end)())
end

scripts["mixes with the stock library"] = function(co, note, pause)
  note(co.resume(coroutine.create(function()
    pause()
    coroutine.yield "stock create, stock yield"
  end)))
  note(coroutine.resume(co.create(co.yield), "stock resume"))
end

scripts["refuses the wrong types"] = function(co, note)
  for _, name in ipairs { "create", "wrap", "resume", "status", "close", "isyieldable" } do
    note(name, failure_of(co[name], 42):match "%(.*%)")
  end
end

scripts["fails cleanly when nested without end"] = function(co, note)
  local function forever()
    return co.wrap(forever)()
  end
  note(failure_of(forever):match "stack overflow")
end

local function transcript(script, library, pause)
  local notes = {}
  script(library, function(...)
    notes[#notes + 1] = table.pack(...)
  end, pause or function() end)
  return notes
end

describe("evloop.coroutine", function()
  it("is a module with every function of the stock library", function()
    assert.equal(ev.coroutine, (require "evloop.coroutine"))
    for name in pairs(coroutine) do
      assert.is_function(ev.coroutine[name], name)
    end
  end)

  helpers.each_mode(function()
    for name, script in pairs(scripts) do
      it(name .. ", as the stock library does", function()
        local function pause()
          await(sleep(0))
        end
        local expected = transcript(script, coroutine)
        assert.same(expected, transcript(script, ev.coroutine))
        assert.same(expected, transcript(script, ev.coroutine, pause))
        assert.same(expected, await(spawn(transcript, script, ev.coroutine)))
        assert.same(expected, await(spawn(transcript, script, ev.coroutine, pause)))
      end)
    end

    it("suspends the whole task at an await in a generator", function()
      local gate = ev.promise()
      local task = spawn(function()
        return ev.coroutine.wrap(function()
          ev.coroutine.yield(await(gate))
        end)()
      end)
      assert.equal("pending", task:state())
      gate:resolve(1, nil, 3)
      assert.same({ 1, nil, 3, n = 3 }, table.pack(await(task)))
    end)

    it(
      "raises a rejection inside the generator",
      in_task(function()
        local generator = ev.coroutine.wrap(function()
          return "caught "
            .. failure_of(sleep(0):next(function()
              error("no", 0)
            end))
        end)
        assert.equal("caught no", generator())
      end)
    )

    it("lets one generator serve several tasks and main code in turn", function()
      local counter = ev.coroutine.wrap(function()
        for i = 1, 3 do
          await(sleep(0))
          ev.coroutine.yield(i)
        end
      end)
      assert.equal(1, await(spawn(counter)))
      assert.equal(2, counter())
      assert.equal(3, await(spawn(counter)))
    end)

    it("refuses to resume or close a generator that is waiting for a task", function()
      local gate = ev.promise()
      local thread = ev.coroutine.create(await)
      local task = spawn(ev.coroutine.resume, thread, gate)
      assert.not_equal("suspended", ev.coroutine.status(thread))
      assert.is_false((ev.coroutine.resume(thread, "intruder")))
      assert.matches("cannot close", failure_of(ev.coroutine.close, thread))
      gate:resolve "awaited"
      assert.same({ true, "awaited" }, { await(task) })
    end)

    it("runs a generator's <close> handlers when its task is cancelled", function()
      local closed = {}
      local task = spawn(function()
        local _ <close> = on_close(function()
          closed[#closed + 1] = "task"
        end)
        ev.coroutine.wrap(function()
          local _ <close> = on_close(function()
            closed[#closed + 1] = "generator"
          end)
          await(ev.promise())
        end)()
      end)
      task:cancel()
      assert.equal("cancelled", failure_of(task).code)
      assert.same({ "generator", "task" }, closed)
    end)

    it("lets a generator's clean-up await under shield when its task is cancelled", function()
      local cleaned = false
      local task = spawn(ev.coroutine.wrap(function()
        local _ <close> = on_close(function()
          ev.shield(await, sleep(1))
          cleaned = true
        end)
        await(ev.promise())
      end))
      task:cancel()
      local err = failure_of(task)
      assert.equal("cancelled", err.code or err)
      assert.is_true(cleaned)
    end)

    it("does not shield a task with a generator that yielded inside shield", function()
      local gate = ev.promise()
      local task = spawn(function()
        ev.coroutine.wrap(ev.shield)(ev.coroutine.yield)
        await(gate)
      end)
      task:cancel()
      gate:resolve()
      assert.equal("cancelled", failure_of(task).code)
    end)
  end)
end)

describe("evloop.coroutine.close", function()
  it("refuses to close the coroutine that a finaliser has interrupted", function()
    local refusal
    local function finalise()
      refusal = select(2, pcall(ev.coroutine.close))
    end
    await(spawn(function()
      setmetatable({}, { __gc = finalise })
      collectgarbage()
    end))
    assert.matches("in a finaliser", refusal)
    assert.is_true(collectgarbage "isrunning")
  end)
end)
