-- What the replacements of stock functions add, and how they come and go.
local programs = require "spec.support.programs"
local stock = require "spec.support.stock"

describe("a stock function's name", function()
  it("is not shared with any of evloop's modules", function()
    programs.output [[
      local names = {}
      for library in ("_G coroutine debug io math os string table"):gmatch "%S+" do
        for name, value in pairs(require(library)) do
          if type(value) == "function" then names[value] = name end
        end
      end
      for name in ("debug fs net process signal stdio sync worker"):gmatch "%S+" do
        require("evloop." .. name)
      end
      for module, fields in pairs(package.loaded) do
        for _, value in pairs(module:find "^evloop" and type(fields) == "table" and fields or {}) do
          assert(not names[value], names[value])
        end
      end
      local co = coroutine.create(function() coroutine.yield() end)
      coroutine.resume(co)
      assert(not debug.traceback(co):find "evloop")
    ]]
  end)
end)

describe("tasks run while own code waits in #loop_thread", function()
  for name, source in pairs {
    ["os.execute"] = [[assert(os.execute(until_ticks()))]],
    ["file:read"] = [[assert(io.popen("printf 1; " .. until_ticks() .. "echo 2"):read "n" == 12)]],
    ["io.read"] = [[io.input(io.popen(until_ticks() .. "echo a")); assert(io.read "a" == "a\n")]],
    ["file:lines"] = [[assert(io.popen(until_ticks() .. "echo a"):lines()() == "a")]],
    ["io.lines"] = [[io.input(io.popen(until_ticks() .. "echo a")); assert(io.lines()() == "a")]],
    ["file:close"] = [[assert(io.popen(until_ticks()):close())]],
    ["io.close"] = [[io.output(io.popen(until_ticks(), "w")); assert(io.close())]],
    ["a file's __close"] = [[do local _ <close> = io.popen(until_ticks()) end]],
    ["a read in a coroutine"] = [[coroutine.wrap(io.stdin.read)(io.popen(until_ticks()))]],
    ["the close of a pipe that is older than the thread"] = [[
      ev.event_loop_stop()
      local file = io.popen(until_ticks())
      ev.event_loop_start()
      assert(file:close())
    ]],
  } do
    it(name, function()
      assert.equal("done\n", stock.output(source .. " print 'done'"))
    end)
  end

  it("a read of a terminal, whose prompt shows and whose input can end and go on", function()
    local screen, status = stock.script_on_terminal(
      [[
      ev.event_loop_start()
      local function soon(text) ev.spawn(function() ev.await(ev.sleep(100)); print(text) end) end
      io.write "name? "
      show(io.read())
      soon "tick"
      show(io.read("a", "l"))
      show(io.read())
    ]],
      { { "name? ", "Ann\n" }, { "tick", "x\n\4" }, { "nil", "more\n" }, { '"more"', "" } }
    )
    assert.equal(0, status)
    assert.matches('"Ann".*"x\\\r\n" nil', screen)
  end)
end)

describe("tasks run while own code is busy in #loop_thread", function()
  local SPIN = "local done; ev.spawn(function() ev.await(ev.sleep(5)); done = true end); "
    .. "local function spin() while not done do sys.now() end end; "
  for name, source in pairs {
    ["coroutine.resume"] = "assert(coroutine.resume(coroutine.create(spin)))",
    ["nested wraps"] = "coroutine.wrap(function() pcall(coroutine.wrap(error)); "
      .. "coroutine.wrap(spin)() end)()",
    ["a coroutine whose inner one has failed and been collected"] = "coroutine.wrap(function() "
      .. "pcall(coroutine.wrap(error)); collectgarbage(); spin() end)()",
    ["a handler that coroutine.close runs"] = [[
      local co = coroutine.create(function()
        local _ <close> = setmetatable({}, { __close = spin })
        coroutine.yield()
      end)
      coroutine.resume(co)
      assert(coroutine.close(co))
    ]],
  } do
    it(name, function()
      assert.equal("true\n", stock.output(SPIN .. source .. " print(done)"))
    end)
  end
end)

describe("while main code waits, #loop_thread", function()
  it("no task runs if that is in a library or in exclusive", function()
    local source = [[
      local ticks = 0
      ev.every(1, function() ticks = ticks + 1 end):unref()
      local code = "local count = ...; local before = count(); os.execute 'sleep 0.03'; "
        .. "local file = io.popen 'sleep 0.03; echo a; sleep 0.03'; "
        .. "return file:read(), file:close(), count() - before"
      local library = load(code, "@library.lua")
      local function count() return ticks end
      show(library(count))
      show(ev.exclusive(function()
        local before = ticks
        return io.popen "sleep 0.03; echo a":read(), ticks - before
      end))
    ]]
    assert.equal('"a" true 0\n"a" 0\n', stock.output(source))
  end)

  for name, close in pairs { replaced = "io.close", stock = "stock_close" } do
    it("a task's " .. name .. " close of the file ends the read with an error", function()
      local source = [[
        ev.event_loop_stop()
        local stock_close = io.close
        ev.event_loop_start()
        local path = os.tmpname()
        os.remove(path)
        os.execute("mkfifo " .. path)
        local writer = io.open(path, "r+")
        for _, format in ipairs { "l", "n", "a", 9 } do
          local file = io.open(path)
          writer:write "1":flush()
          local task = ev.spawn(function()
            ev.await(ev.sleep(30))
            assert(CLOSE(file))
            return io.tmpfile() -- it may get the same descriptor
          end)
          show(pcall(file.read, file, format))
          ev.await(task):close()
        end
        os.remove(path)
      ]]
      source = source:gsub("CLOSE", close)
      assert.equal(('false "attempt to use a closed file"\n'):rep(4), stock.output(source))
    end)
  end

  it("a task may read the same file, and drop it as the default input", function()
    local source = [[
      local gate = os.tmpname()
      io.input(io.popen(("while [ -e %s ]; do sleep 0.01; done; echo a; echo b"):format(gate)))
      local task = ev.spawn(function()
        ev.await(ev.sleep(30))
        os.remove(gate)
        local line = io.read()
        io.input(io.stdin)
        collectgarbage()
        return line
      end)
      local line = io.read()
      show(ev.await(task), line)
    ]]
    assert.equal('"a" "b"\n', stock.output(source))
  end)

  for name, call in pairs {
    read = "io.popen(%s):read()",
    close = "io.popen(%s):close()",
    ["os.execute"] = "os.execute(%s)",
  } do
    it("in " .. name .. ", a task's children run and take signals", function()
      local source = call:format [[until_ticks(function()
        local file = io.popen "echo a; kill -INT $$"
        show(file:read(), file:close())
        show(os.execute "exit 2")
        local child = require("evloop.process").spawn { "sleep", "20" }
        child:kill "INT"
        ev.await(child:wait())
      end)]]
      assert.equal('"a" nil "signal" 2\nnil "exit" 2\n', stock.output(source))
    end)

    it("in " .. name .. ", a task may stop the thread or end the program", function()
      stock.output(call:format "until_ticks(ev.event_loop_stop)")
      local exit = "until_ticks(function(gate) os.remove(gate); os.exit(0, true) end)"
      stock.output(call:format(exit) .. " error 'went on'")
    end)
  end

  it("Ctrl-C ends a read, though the loop thread has taken it", function()
    local source = [[
      local file = io.popen "while kill -0 $PPID; do sleep 0.05; done 2>/dev/null"
      ev.sleep(100):next(function() sys.raise "INT" end)
      print(pcall(file.read, file))
      os.exit(0)
    ]]
    assert.matches("^false\t.*interrupted!", stock.output(source))
  end)

  it("in os.execute, a task may begin and end watching Ctrl-C", function()
    local source = [[
      local signal, watcher = require "evloop.signal", nil
      os.execute(until_ticks(function() watcher = signal.watch "INT" end))
      sys.raise "INT"
      show(ev.await(watcher:receive()))
      os.execute(until_ticks(function() watcher:close() end))
      print(pcall(function() sys.raise "INT"; busy.work(5000) end))
    ]]
    assert.matches('^"S?I?G?INT".*\nfalse\t.*interrupted!', stock.output(source))
  end)
end)

describe("the replacements #loop_thread", function()
  local SNAPSHOT = [[
    local function snapshot()
      local values, meta = {}, getmetatable(io.stdin)
      local tables = { io = io, os = os, debug = debug, coroutine = coroutine, meta = meta,
        file = meta.__index }
      for library, fields in pairs(tables) do
        for name, value in pairs(fields) do values[library .. "." .. name] = value end
      end
      return values
    end
    local function changes(before)
      local names = {}
      for name, value in pairs(snapshot()) do
        if before[name] ~= value then names[#names + 1] = name end
      end
      table.sort(names)
      return table.concat(names, " ")
    end
  ]]

  it("are in place only while the thread may interrupt", function()
    local output = programs.output(SNAPSHOT .. [[
      local before = snapshot()
      ev.event_loop_start()
      print(changes(before))
      ev.event_loop_stop()
      ev.event_loop_start { interrupt = false }
      print(changes(before))
    ]])
    assert.equal(
      "coroutine.close coroutine.create coroutine.resume coroutine.wrap debug.gethook file.close "
        .. "file.lines file.read io.close io.lines io.read meta.__close os.execute\n\n",
      output
    )
  end)

  it("leave alone what the program has removed or put there", function()
    programs.output [[
      local function own() end
      io.read, io.lines, os.execute = own, io.write, nil
      debug, package.loaded.debug = nil, nil
      ev.install()
      local resume = coroutine.resume
      ev.event_loop_start()
      assert(io.read == own and io.lines == io.write and not os.execute)
      assert(coroutine.resume == resume)
      io.close = own
      ev.event_loop_stop()
      assert(io.read == own and io.close == own and not os.execute and coroutine.resume == resume)
    ]]
  end)

  it("work after the stop, and in a finaliser after the loop has closed", function()
    local status, output = require("spec.support.helpers").run_lua [[
      local use
      LAST = setmetatable({}, { __gc = function() use() end })
      local ev = require "evloop"
      ev.event_loop_start()
      local execute, wrap, read, close = os.execute, coroutine.wrap, io.stdin.read, io.close
      local next = io.popen "echo 1; echo 2":lines()
      function use()
        local file = io.popen "echo a"
        print(execute "true", wrap(read)(file), (close(file)))
      end
      ev.event_loop_stop()
      print(next())
      use()
    ]]
    assert.same({ 0, "1\ntrue\ta\ttrue\ntrue\ta\ttrue\n" }, { status, output })
  end)

  it("cross to a worker, as the originals do, whichever is in place", function()
    programs.output [[
      local pool <close> = require("evloop.worker").pool(1)
      local function crosses(read, wrap)
        local function job() return read == io.read and wrap == coroutine.wrap end
        assert(ev.await(pool:work(job)))
      end
      local read, wrap = io.read, coroutine.wrap
      ev.event_loop_start()
      local new_read, new_wrap = io.read, coroutine.wrap
      crosses(read, wrap)
      ev.event_loop_stop()
      require "evloop.fs" -- a new module makes the names be looked up again
      crosses(new_read, new_wrap)
    ]]
  end)

  it("never show evloop's hook, nor leave it on a coroutine", function()
    stock.output [[
      ev.every(1, function() end):unref()
      local made, finish = {}, sys.now() + 300
      local function body() coroutine.yield(("x"):rep(2e4)) end
      while sys.now() < finish do
        for _, library in ipairs { coroutine, ev.coroutine } do
          local _, fresh, used = ("x"):rep(2e4), library.create(body), library.create(body)
          library.resume(used)
          table.move({ fresh, used }, 1, 2, #made + 1, made)
        end
        assert(("x"):rep(2e4) and debug.gethook() == nil)
      end
      ev.event_loop_stop()
      for _, co in ipairs(made) do assert(debug.gethook(co) == nil) end
    ]]
  end)
end)
