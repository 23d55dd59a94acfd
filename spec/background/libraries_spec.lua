-- The loop thread beside libraries that know nothing of it. Busy main code and a task use the same
-- library, and each must get what it gets with the thread off.
local ev = require "evloop"

local List = require "pl.List"
local busy = require "spec.support.busy"
local folder = require "spec.support.folder"
local fragile = require "spec.support.fragile"
local json = require "dkjson"
local lapp = require "pl.lapp"
local lexer = require "pl.lexer"
local pretty = require "pl.pretty"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local seq = require "pl.seq"
local sys = require "sys"
local tablex = require "pl.tablex"
local template = require "pl.template"
local xml = require "pl.xml"

local SEED, INPUTS, TICKS = 20260, 3, 8

lapp.show_usage_error = "throw" -- or else it ends the process

local function shout(word)
  local loud = word:upper()
  return loud .. "!"
end

local function collect(...)
  local list = {}
  for first, second in ... do
    list[#list + 1] = first .. (second or "")
  end
  return table.concat(list, "\n")
end

local function boxed(words, metatable)
  local boxes = {}
  for index, word in ipairs(words) do
    boxes[index] = setmetatable({ word = word }, metatable)
  end
  return boxes
end

local Box = {}

function Box:__tostring()
  return shout(self.word)
end

function Box:__tojson()
  return json.quotestring(shout(self.word))
end

-- Each use makes a result from a list of words. Its `size` is how many main code gives it, which
-- keeps a call well under a millisecond.
local USES = {
  { name = "dkjson's encode", size = 100, run = json.encode },
  {
    name = "dkjson's decode",
    size = 100,
    run = function(words)
      return json.decode('{"words": ["' .. table.concat(words, '", "') .. '"]}')
    end,
  },
  {
    name = "dkjson with the program's __tojson",
    size = 50,
    run = function(words)
      return json.encode(boxed(words, Box))
    end,
  },
  { name = "Penlight's pretty.write", size = 100, run = pretty.write },
  {
    name = "Penlight's pretty.read, which takes the methods of strings away while it runs",
    size = 200,
    run = function(words)
      return pretty.read("{{'" .. table.concat(words, "'},\n{'") .. "'}}")
    end,
  },
  {
    name = "Penlight's lapp, which keeps the options in upvalues",
    size = 4,
    run = function(words)
      local usage, arguments = {}, {}
      for index, word in ipairs(words) do
        usage[index] = ("--%s%d (default none) an option\n"):format(word, index)
        arguments[index] = ("--%s%d=%s"):format(word, index, word:upper())
      end
      return lapp.process_options_string(table.concat(usage), arguments)
    end,
  },
  {
    name = "Penlight's template, which compiles code that calls back",
    size = 100,
    run = function(words)
      local source = "# for _, word in ipairs(words) do\n<li>$(shout(word))</li>\n# end\n"
      return template.substitute(source, { words = words, ipairs = ipairs, shout = shout })
    end,
  },
  {
    name = "Penlight's lexer, an iterator",
    size = 30,
    run = function(words)
      return collect(lexer.lua(table.concat(words, " + 1, ")))
    end,
  },
  {
    name = "Penlight's seq and List, with callbacks and metamethods",
    size = 100,
    run = function(words)
      return tostring(List(seq.copy(seq.map(shout, seq.list(words)))) .. List(words))
    end,
  },
  {
    name = "Penlight's xml",
    size = 20,
    run = function(words)
      return tostring(xml.basic_parse("<a><b>" .. table.concat(words, "</b><b>") .. "</b></a>"))
    end,
  },
  {
    name = "luassert and say, which word a failure",
    size = 50,
    run = function(words)
      local _, failure = pcall(assert.is_not.equal, table.concat(words), table.concat(words))
      return type(failure) == "table" and failure.message or failure
    end,
  },
  { name = "a shared buffer", size = 1000, run = fragile.join },
  {
    name = "a shared buffer, with a callback",
    size = 500,
    run = function(words)
      return fragile.map(words, shout)
    end,
  },
  {
    name = "a shared buffer, with a callback that runs a coroutine",
    size = 100,
    run = function(words)
      return fragile.map(words, function(word)
        return coroutine.wrap(shout)(word) .. ev.coroutine.wrap(shout)(word)
      end)
    end,
  },
  {
    name = "a shared buffer, with a callback in the library's coroutine",
    size = 300,
    run = function(words)
      return fragile.map_in_coroutine(words, shout)
    end,
  },
  {
    name = "a shared buffer, with a callback that raises",
    size = 200,
    run = function(words)
      return fragile.map_protected(words, function(word)
        error(shout(word), 0)
      end)
    end,
  },
  {
    name = "a shared buffer, with the program's metamethod",
    size = 200,
    run = function(words)
      return fragile.join(boxed(words, Box))
    end,
  },
  {
    name = "a shared buffer, in the library's metamethods",
    size = 300,
    run = function(words)
      local text = fragile.text(words)
      do
        local _ <close> = text
      end
      return { text.upper, text .. ".", tostring(text), text.closed }
    end,
  },
  {
    name = "a shared buffer, in an iterator",
    size = 1000,
    run = function(words)
      return collect(fragile.lines(words, 100))
    end,
  },
  {
    name = "a shared buffer, in a generator",
    size = 1000,
    run = function(words)
      return collect(coroutine.wrap(fragile.yield_lines), words, 100)
    end,
  },
  {
    name = "a shared buffer, in a call that ends by an error",
    size = 1000,
    run = function(words)
      return select(2, pcall(fragile.raise, words))
    end,
  },
  {
    name = "a shared buffer, in a call that ends by a tail call of the program",
    size = 1000,
    run = function(words)
      return fragile.join_into(words, shout)
    end,
  },
}

-- The ways in which main code comes to call `run(words)`.
local WAYS = {
  ["a direct call"] = function(run, words)
    local result = run(words)
    return result
  end,
  ["a tail call"] = function(run, words)
    return run(words)
  end,
  ["pcall"] = function(run, words)
    return select(2, pcall(run, words))
  end,
  ["a callback from C"] = function(run, words)
    local result
    string.gsub("x", ".", function()
      result = run(words)
    end)
    return result
  end,
  ["a callback from a library"] = function(run, words)
    return tablex.imap(run, { words })[1]
  end,
  ["a metamethod"] = function(run, words)
    return #setmetatable(tablex.copy(words), {
      __len = function(self)
        return run(setmetatable(self, nil))
      end,
    })
  end,
  ["an iterator"] = function(run, words)
    for result in run, words do -- luacheck: ignore 512
      return result
    end
  end,
  ["a stock coroutine"] = function(run, words)
    return select(2, coroutine.resume(coroutine.create(run), words))
  end,
  ["a coroutine of evloop's"] = function(run, words)
    return ev.coroutine.wrap(run)(words)
  end,
}

local function random_words(count)
  local words = {}
  for index = 1, count do
    local letters = {}
    for position = 1, math.random(3, 9) do
      letters[position] = math.random(("a"):byte(), ("z"):byte())
    end
    words[index] = string.char(table.unpack(letters))
  end
  return words
end

-- Returns a function that makes the next call in a given way, and raises if its result is not the
-- one that the use has now, with the thread off.
local function checker(who, use, size)
  local inputs, expected, calls = {}, {}, 0
  for index = 1, INPUTS do
    inputs[index] = random_words(size)
    expected[index] = assert(use.run(inputs[index]))
  end
  assert.are_not.same(expected[1], expected[2])
  return function(way)
    calls = calls + 1
    local index = calls % INPUTS + 1
    local result = WAYS[way](use.run, inputs[index])
    if result ~= expected[index] and not tablex.deepcompare(result, expected[index]) then
      assert.same(expected[index], result, ("a wrong result in %s, by %s"):format(who, way))
    end
  end
end

describe("main code and a task both get their own results from #loop_thread", function()
  for number, use in ipairs(USES) do
    it(use.name, function()
      math.randomseed(SEED, number)
      local check_main, check_task = checker("main code", use, use.size), checker("a task", use, 3)
      local way, ticks, finished = "a direct call", 0, false
      local task = ev.spawn(function()
        while not finished do
          check_task(way)
          ticks = ticks + 1
          ev.await(ev.sleep(1))
        end
      end)
      local _ <close> = setmetatable({}, {
        __close = function()
          finished = true
          ev.await(task)
        end,
      })

      ev.with_event_loop(function()
        for name in tablex.sort(WAYS) do
          way = name
          local target, deadline = ticks + TICKS, busy.deadline()
          while ticks < target and task:state() == "pending" do
            check_main(way)
            if sys.now() > deadline then
              error("the task stood still beside calls by " .. way)
            end
          end
        end
      end)
    end)
  end
end)

-- The body of a function that computes until a task has ticked, and checks that a library is not
-- re-entered. It is put into the file whose code must be interrupted.
local COMPUTE = [[
  local ev, sys = require "evloop", require "sys"
  local fragile = require "spec.support.fragile"
  local words, ticks = {}, 0
  for index = 1, 1000 do words[index] = index end
  local expected, deadline = table.concat(words, " "), require("spec.support.busy").deadline()
  local ticker = ev.every(1, function() ticks = ticks + #fragile.join { "x" } end)
  ticker:unref()
  while ticks < 20 do
    assert(fragile.join(words) == expected, "the library was re-entered")
    assert(sys.now() < deadline, "the task stood still")
    %s
  end
  ticker:cancel()
]]

local STARTER = [[
  local starter = {}
  function starter.start() assert(require("evloop").event_loop_start()) end
  function starter.start_by_tail_call() return require("evloop").event_loop_start() end
  return starter
]]

local START = 'assert(require("evloop").event_loop_start())\n'

describe(
  "main code is interrupted, not its libraries, when the thread starts #loop_thread",
  function()
    local compute = COMPUTE:format ""

    local function expect_success(main, modules)
      local dir <close> = folder()
      for name, source in pairs(modules) do
        dir:put(name .. ".lua", source)
      end
      local opening = dir:script 'package.path = dir .. "/?.lua;" .. package.path; '
      assert.same({ "done\n", "" }, { programs.output(opening .. main .. '\nprint "done"') })
    end

    it("in a helper module", function()
      expect_success('require("starter").start()\n' .. compute, { starter = STARTER })
    end)

    it("by a helper module's tail call", function()
      expect_success('require("starter").start_by_tail_call()\n' .. compute, { starter = STARTER })
    end)

    it("in a helper module that the program's module calls", function()
      local app = 'return function() require("starter").start()\n' .. compute .. "end"
      expect_success('require "app"()', { app = app, starter = STARTER })
    end)

    it("as a module loads", function()
      expect_success('require "boot"\n' .. compute, { boot = START })
    end)

    it("in a program that runs wholly beneath require", function()
      expect_success('require "app"', { app = START .. compute })
    end)

    it("as a module loads, in a program that runs wholly beneath require", function()
      expect_success('require "app"', { app = 'require "boot"\n' .. compute, boot = START })
    end)
  end
)

describe(
  "a busted test is interrupted, not its libraries, after a start in #loop_thread",
  function()
    local test = ('it("computes", function()\n%s\nend)\n'):format(
      COMPUTE:format "assert.same({ 1, { 2 } }, { 1, { 2 } }); assert.has_error(error)"
    )

    local function block(name, body)
      return ("%s(%sfunction()\n%s\nend)\n"):format(
        name,
        name == "describe" and '"a", ' or "",
        body
      )
    end

    local STOP = 'require("evloop").event_loop_stop()'
    local setup = block("setup", START) .. block("teardown", STOP)

    local function expect_successes(count, files)
      local dir <close> = folder()
      dir:put("starter.lua", STARTER)
      for index, source in ipairs(files) do
        dir:put(index .. "_spec.lua", source)
      end
      local lua = os.getenv "EVLOOP_LUA" or "lua5.4"
      local command = { lua, "scripts/busted.lua", "-o", "TAP", "--lpath", dir / "?.lua", dir.path }
      local result = ev.await(ev.timeout(process.run(command), 60000))
      local output = programs.expect_status(0, result.code, result.stdout, result.stderr)
      assert.equal(count, select(2, output:gsub("%f[^\n\0]ok %d", "")), output)
    end

    it("a setup at the top of the file", function()
      expect_successes(2, { setup .. test .. block("describe", test) })
    end)

    it("the setup of a describe", function()
      expect_successes(2, { block("describe", setup .. test .. block("describe", test)) })
    end)

    it("the setup of a nested describe", function()
      expect_successes(2, { block("describe", block("describe", setup .. test .. test)) })
    end)

    it("a lazy setup", function()
      local lazy = block("lazy_setup", START) .. block("lazy_teardown", STOP)
      expect_successes(2, { block("describe", lazy .. block("describe", test) .. test) })
    end)

    it("before_each", function()
      local each = block("before_each", START) .. block("after_each", STOP)
      expect_successes(2, { block("describe", each .. test .. block("describe", test)) })
    end)

    it("a setup that calls a helper module", function()
      local helped = block("setup", 'require("starter").start()') .. block("teardown", STOP)
      expect_successes(1, { block("describe", helped .. test) })
    end)

    it("the setup of each of two files", function()
      local file = block("describe", setup .. test)
      expect_successes(2, { file, file })
    end)
  end
)
