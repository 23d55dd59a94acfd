-- Which code the loop thread interrupts. Each program is a script with modules of its own.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- `spin` says whether tasks ran while it was busy. It gives them 10 s if that is expected.
local MODULE = [[
  local module = {}
  function module.spin(expected)
    local before, finish = ticks, now() + (expected and 10000 or 30)
    repeat
    until ticks > before or now() > finish
    return ticks > before
  end
  function module.call(fn, ...)
    return (fn(...))
  end
  return module
]]

local PRELUDE = [[
  package.path = dir .. "/?.lua;" .. dir .. "/?/init.lua;" .. package.path
  ticks, now = 0, sys.now
  ev.every(1, function() ticks = ticks + 1 end):unref()
  local own = (function() ]] .. MODULE .. " end)()\n"

local function output_of(source)
  local dir <close> = folder()
  dir:shell "mkdir -p app/deep app/vendor"
  for _, name in ipairs { "library", "app/init", "app/deep/part", "app/vendor/json", "apple" } do
    dir:put(name .. ".lua", MODULE)
  end
  return (programs.output(dir:script(PRELUDE .. source)):gsub("%s+", " "):gsub(" $", ""))
end

describe("own code #loop_thread", function()
  it("is the file that starts the thread, and no library or callback from one", function()
    local output = output_of [[
      local library = require "library"
      ev.event_loop_start()
      print(own.spin(true), library.spin(false), library.call(own.spin, false))
      print(library.call(coroutine.wrap(own.spin), false))
      print(library.call(ev.coroutine.wrap(own.spin), false))
      print(ev.coroutine.wrap(library.spin)(false), select(2, pcall(own.spin, true)))
    ]]
    assert.equal("true false false false false false true", output)
  end)

  it("is any script that the interpreter runs once the thread has started", function()
    local dir <close> = folder()
    dir:put("library.lua", MODULE)
    local source = PRELUDE .. 'print(own.spin(true), require("library").spin(false))'
    dir:put("script.lua", programs.PRELUDE .. dir:script(source))
    local command = ([[%s -e 'require("evloop").event_loop_start()' script.lua]]):format(
      os.getenv "EVLOOP_LUA"
    )
    assert.equal("true\tfalse\n", dir:shell(command))
  end)

  it("takes in the file of the function given to with_event_loop, started or not", function()
    local output = output_of [[
      local library, apple = require "library", require "apple"
      print(ev.with_event_loop(library.spin, true))
      ev.event_loop_start()
      print(library.spin(false), ev.with_event_loop(apple.spin, true))
    ]]
    assert.equal("true false true", output)
  end)

  it("takes in named modules and their submodules, loaded yet or not", function()
    local output = output_of [[
      local app, library = require "app", require "library"
      package.path = dir .. "/app/vendor/?.lua;" .. package.path
      ev.event_loop_start { interrupt = { "app" } }
      print(app.spin(true), library.spin(false), require("app.deep.part").spin(true))
      print(require("apple").spin(false), require("json").spin(false))
      print(app.call(own.spin, true), library.call(app.spin, false))
    ]]
    assert.equal("true false true false false true false", output)
  end)

  it("takes in modules that any searcher finds", function()
    local output = output_of(([[
      table.insert(package.searchers, function(name)
        return name:find "^bundle" and load(%q, "=" .. name)
      end)
      print(ev.with_event_loop({ interrupt = { "bundle" } }, function(expected)
        return require("bundle").spin(expected), require("bundle.part").spin(expected)
      end, true))
    ]]):format(MODULE))
    assert.equal("true true", output)
  end)

  it(
    "is looked for without a searcher that is written in Lua, which could re-enter a library",
    function()
      local output = output_of(([[
      local library, searched_inside, inside = require "library", false, false
      table.insert(package.searchers, 1, function(name)
        searched_inside = searched_inside or inside
        return name:find "^bundle" and load(%q, "=" .. name)
      end)
      ev.event_loop_start { interrupt = { "bundle" } }
      require "bundle.part"
      library.call(function()
        inside = true
        library.spin(false)
        inside = false
      end)
      print(searched_inside)
    ]]):format(MODULE))
      assert.equal("false", output)
    end
  )

  it("lets tasks in when an inner coroutine yields straight after a long C call", function()
    local output = output_of [[
      ev.event_loop_start()
      local inner = coroutine.wrap(function()
        while true do coroutine.yield(sys.sleep(3)) end
      end)
      print(coroutine.wrap(function()
        local deadline = now() + 10000
        while ticks < 20 and now() < deadline do
          inner()
        end
        return ticks >= 20
      end)())
    ]]
    assert.equal("true", output)
  end)

  it("is never stripped code, whose files cannot be told apart", function()
    local output = output_of [[
      local stripped = load(string.dump(loadfile(dir .. "/library.lua"), true))()
      print(ev.with_event_loop(stripped.spin, false))
    ]]
    assert.equal("false", output)
  end)

  it("lets tasks in as soon as a library call returns, fails or yields", function()
    local output = output_of [[
      local library = require "library"
      local function work(after, ...)
        local finish = now() + 5
        repeat sys.sleep(1) until now() > finish
        after(...)
      end
      local generator = ev.coroutine.wrap(function()
        while true do library.call(work, coroutine.yield) end
      end)
      ev.event_loop_start()
      for _, call in ipairs {
        function() library.call(work, type, 1) end,
        function() pcall(library.call, work, error) end,
        generator,
      } do
        local in_a_row, deadline = 0, now() + 10000
        while in_a_row < 10 and now() < deadline do
          local before = ticks
          call()
          in_a_row = ticks > before and in_a_row + 1 or 0
        end
        print(in_a_row)
      end
    ]]
    assert.equal("10 10 10", output)
  end)
end)

describe("the option 'interrupt'", function()
  for _, start in ipairs { "event_loop_start", "with_event_loop" } do
    it("of " .. start .. " refuses a module that no searcher finds, and what is no list", function()
      local function complaint(value)
        return helpers.failure_of(ev[start], { interrupt = value }, print)
      end
      assert.matches("module 'no.such.module' not found", complaint { "no.such.module" }, 1, true)
      for _, value in ipairs { "app", 1, { 1 }, { app = true }, { [2] = "evloop" } } do
        assert.matches("list of module names", complaint(value))
      end
      assert.is_false(ev.event_loop_running())
    end)
  end
end)
