local ev = require "evloop"
local helpers = require "spec.support.helpers"

local NAMES = [[
  event_loop_start event_loop_stop event_loop_running with_event_loop async spawn await sleep now
  promise resolve reject is_promise await_all await_any await_all_settled race first timeout shield
  run step on_error
]]

local function output_of(source)
  local status, stdout, stderr = helpers.run_lua(source)
  assert.same({ 0, "" }, { status, stderr })
  return stdout
end

describe("install", function()
  it("is the only thing that touches globals", function()
    assert.equal(
      "",
      output_of [[
      local before, resume = {}, coroutine.resume
      for name, value in pairs(_G) do before[name] = value end
      require("evloop").run(os.time)
      for name, value in pairs(_G) do
        if before[name] ~= value then print(name) end
      end
      if coroutine.resume ~= resume then print "coroutine.resume" end
    ]]
    )
  end)

  it("makes the module's functions globals, and can be called twice", function()
    for name in NAMES:gmatch "%S+" do
      assert.is_function(ev[name], name)
    end
    assert.equal(
      "",
      output_of(([[
      local ev = require "evloop"
      ev.install()
      ev.install()
      for name in (%q):gmatch "%%S+" do
        if _G[name] ~= ev[name] then print(name) end
      end
    ]]):format(NAMES))
    )
  end)

  it("makes evloop.coroutine the coroutine library", function()
    assert.equal(
      "true\ttrue\n1\n2\n",
      output_of [[
      local ev = require "evloop"
      ev.install()
      print(coroutine.wrap == ev.coroutine.wrap, require("coroutine").wrap == ev.coroutine.wrap)
      run(function()
        for i in coroutine.wrap(function()
          for i = 1, 2 do
            await(sleep(1))
            coroutine.yield(i)
          end
        end) do
          print(i)
        end
      end)
    ]]
    )
  end)
end)

describe("a second require", function()
  it("finds the same loop", function()
    assert.equal(
      "true\tshared\n",
      output_of [[
      local first = require "evloop"
      local task = first.sleep(1):next(function() return "shared" end)
      for name in pairs(package.loaded) do
        if name:find "^evloop" then package.loaded[name] = nil end
      end
      collectgarbage()
      local second = require "evloop"
      print(second.is_promise(task), second.await(task))
    ]]
    )
  end)
end)
