-- Finalisers can run at any allocation inside the module, and can call it.
local ev = require "evloop"
local helpers = require "spec.support.helpers"

-- Runs `scene` once for each allocation in it that a finaliser could fall on. `scene` calls
-- `trap(action)` just before the part under test.
local function with_finaliser_everywhere(scene)
  local status, stdout, stderr = helpers.run_lua([[
    local ev = require "evloop"
    local await, spawn = ev.await, ev.spawn
    collectgarbage("incremental")
    local countdown, action
    local ticker = {}
    function ticker.__gc()
      setmetatable({}, ticker)
      countdown = countdown and countdown - 1
      if countdown == 0 then action() end
    end
    setmetatable({}, ticker)
    collectgarbage("generational")
    for delay = 1, 300 do
      local function trap(fn)
        collectgarbage()
        for _ = 1, delay * 3 do local _ = {} end
        countdown, action = 1, fn
      end
      ]] .. scene .. [[
      countdown = nil
    end
    print "done"
  ]])
  assert.same({ 0, "done\n", "" }, { status, stdout, stderr })
end

describe("a finaliser", function()
  it("may cancel the waiter of a combinator that is settling", function()
    with_finaliser_everywhere [[
      local sources, tasks = {}, {}
      for i = 1, 100 do
        sources[i] = ev.promise()
        tasks[i] = spawn(function() return await(ev.first { sources[i] }) end)
      end
      local current
      trap(function() tasks[current or 1]:cancel() end)
      for i = 1, 100 do
        current = i
        sources[i]:resolve(1, 2, 3, 4, 5, 6, 7, 8)
      end
      for _, task in ipairs(tasks) do
        local ok, key = pcall(await, task)
        assert(ok and key == 1 or key.code == "cancelled")
      end
    ]]
  end)
end)

describe("a failure of the function given to run", function()
  it("is reported if run has raised before it came", function()
    local reports <close> = helpers.collect_reports()
    local gate = ev.promise()
    local err = helpers.failure_of(ev.run, function()
      ev.await(gate)
      error("late", 0)
    end)
    assert.equal("deadlock", err.code)
    gate:resolve()
    ev.run()
    assert.equal("late", reports[1].err)
  end)
end)

describe("a shield", function()
  it("ends with the generator that dies inside it", function()
    local task = ev.spawn(function()
      ev.coroutine.resume(ev.coroutine.create(ev.shield), error, "inside")
      ev.await(ev.sleep(60000))
    end)
    task:cancel()
    assert.equal("cancelled", helpers.failure_of(task).code)
  end)
end)

describe("await_any", function()
  it("is cancelled, not failed, when every input is cancelled", function()
    local input = ev.promise()
    local any = ev.await_any { input }
    input:cancel()
    assert.equal("cancelled", helpers.failure_of(any).code)
  end)
end)
