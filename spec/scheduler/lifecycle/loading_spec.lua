local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- Whether `probe`, an expression of a string or a number, changes when evloop is loaded and used.
local function assert_untouched(probe, changes_when_used)
  local source = [[
    local sys = require "sys"
    local function listing(t)
      local keys = {}
      for key, value in pairs(t) do keys[#keys + 1] = tostring(key) .. "=" .. tostring(value) end
      table.sort(keys)
      return table.concat(keys, " ")
    end
    local function probe() return %s end
    print(probe())
    local ev = require "evloop"
    print(probe())
    ev.await(ev.spawn(function() ev.await(ev.sleep(1)) end))
    print(probe())
  ]]
  local stdout = programs.expect_status(0, helpers.run_lua(source:format(probe)))
  local before, loaded, used = stdout:match "^(.-)\n(.-)\n(.-)\n$"
  assert.is_string(before)
  assert.equal(before, loaded)
  assert.equal(not changes_when_used, before == used, used)
end

describe("loading evloop and using it cooperatively", function()
  it("starts no thread #unix", function()
    assert_untouched "sys.thread_count()"
  end)

  it("touches no global and no standard library", function()
    assert_untouched "listing(_G) .. listing(coroutine) .. listing(os) .. listing(debug)"
  end)

  it("blocks no signal, and handles none but SIGINT #unix", function()
    assert_untouched "listing(sys.blocked_signals())"
    assert_untouched "listing { sys.dispositions()[1], table.unpack(sys.dispositions(), 3) }"
  end)

  it("leaves SIGINT alone until there is a task or a wait #unix #unchecked", function()
    assert_untouched("listing(sys.dispositions())", true)
  end)

  it("sets no hook", function()
    assert_untouched "tostring((debug.gethook()))"
  end)
end)

describe("a second require", function()
  helpers.each_mode(function(mode)
    it("finds the same loop", function()
      local stdout, stderr = programs.output(
        [[
          local task = ev.spawn(function()
            ev.await(ev.sleep(5))
            return "finished"
          end)
          for name in pairs(package.loaded) do
            if name:find "^evloop" then package.loaded[name] = nil end
          end
          collectgarbage()
          local again = require "evloop"
          again.run()
          print(again.is_promise(task), task:state(), again.await(task), again.event_loop_running())
        ]],
        mode
      )
      assert.equal(("true\tfulfilled\tfinished\t%s\n"):format(mode == "background"), stdout)
      assert.equal("", stderr)
    end)
  end)
end)
