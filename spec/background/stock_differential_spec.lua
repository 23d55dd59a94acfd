-- Each program here must behave the same with the loop thread as it does without.
local stock = require "spec.support.stock"

local TICKER = "ev.every(1, function() end):unref(); "

-- Returns the program's stdout, which must match `pattern`: two runs that fail alike prove nothing.
local function expect_same(source, pattern, status)
  local expected = stock.outcome(TICKER .. source)
  assert.equal(status or 0, expected[1], expected[3])
  assert.matches(pattern, expected[2] .. expected[3])
  assert.same(expected, stock.outcome(TICKER .. source, "background"))
end

describe("a replaced stock function is like the original: #loop_thread", function()
  for seed = 1, 4 do
    it("random formats, on input that comes in pieces (" .. seed .. ")", function()
      expect_same("local random = require 'spec.support.generator'(" .. seed .. ")" .. [[
        local function pick(list) return list[random(#list)] end
        local words = { "\n", "\n", "\n", " ", " ", "\r\n", "\t", "\0", "\255", "word", "12", "-3",
          "+.5", "0x", "0x1F", "0X.8p1", "1e", "1e+", "2.5E-3", ".", "-", "0", "007", "e5", "0e1",
          ("9"):rep(199), ("9"):rep(200), ("9"):rep(201), ("x"):rep(1023), ("y"):rep(1024),
          ("z"):rep(5000) }
        local formats = { "l", "L", "n", "n", "n", "*l", "*n", "line", 0, 1, 2, 7, 1024, 4097, 3.0 }
        local function some_formats()
          local list = {}
          for i = 1, random(0, 3) do list[i] = random(40) == 1 and "a" or pick(formats) end
          return table.unpack(list)
        end
        local readers = {
          function(file, ...) return file:read(...) end,
          function(file, ...) io.input(file); return io.read(...) end,
          function(file, ...) return file:lines(...)() end,
          function(file, ...) io.input(file); return io.lines(nil, ...)() end,
        }
        local path = os.tmpname()
        for _ = 1, 30 do
          local parts = {}
          for i = 1, random(0, 50) do parts[i] = pick(words) end
          local text, command = table.concat(parts), "exec <" .. path .. " 2>&-; "
          assert(io.open(path, "wb")):write(text):close()
          for _ = 1, random(0, 5) do
            local size = random(random(2) == 1 and 6 or #text // 3 + 1)
            command = command .. ("dd bs=%d count=1; sleep 0.00%d; "):format(size, random(0, 4))
          end
          local file = random(8) == 1 and io.open(path) or io.popen(command .. "cat")
          if random(4) == 1 then file:setvbuf(pick { "no", "line", "full" }) end
          for _ = 1, 25 do show(pick(readers)(file, some_formats())) end
          show(file:read("a", "a", 0, "l"))
          show(file:close())
        end
        os.remove(path)
        print "end"
      ]], "end\n$")
    end)
  end

  it("numerals that are cut anywhere", function()
    expect_same(
      [[
      for _, numeral in ipairs { "-0x1.8p+1", "12.5e-1x", "0x", "1e+", "--1" } do
        for cut = 0, #numeral do
          local file <close> = io.popen(("printf %%s '%s'; sleep 0.003; printf %%s '%s'")
            :format(numeral:sub(1, cut), numeral:sub(cut + 1)))
          show(file:read "n", file:read "a")
        end
      end
    ]],
      '"x"'
    )
  end)

  it("errors, with their names and positions", function()
    expect_same(
      [[
      local function try(call)
        local file <close> = io.popen "echo 1; echo 2"
        io.input(file)
        show(xpcall(call, debug.traceback, file))
        show(io.type(file) == "file" and file:read "a")
      end
      for _, bad in ipairs { "x", "", "*", {}, true, 1.5, io.stdout } do
        try(function(file) file:read("l", bad) end)
        try(function(file) file.read(file, bad) end)
        try(function() io.read("n", bad) end)
        try(function() return pcall(io.read, bad) end)
        try(function(file) for _ in file:lines("l", bad) do end end)
        try(function() for _ in io.lines(nil, bad) do end end)
      end
      for _, method in ipairs { "read", "lines", "close" } do
        try(function(file) file[method]() end)
        try(function(file) file[method] {} end)
        try(function(file) file[method](ev.promise()) end)
        try(function(file) file:read "a"; file:close(); file[method](file) end)
        try(function(file)
          file:read "a"
          file:close()
          io.output(io.tmpfile()):close()
          io[method]()
        end)
        try(function() io[method] {} end)
      end
      local many = {}
      for i = 1, 251 do many[i] = 0 end
      try(function(file) return select("#", file:lines(table.unpack(many, 2))()) end)
      try(function(file) file:lines(table.unpack(many)) end)
      try(function(file) file:read(nil) end)
      try(function(file) local next = file:lines(); file:read "a"; file:close(); next() end)
      try(function() io.lines "/nonexistent/file" end)
      try(function() io.close(nil) end)
      try(function() return io.stdin:close() end)
      try(function() os.execute {} end)
      try(function() local sink <close> = io.popen("cat", "w"); return sink:read() end)
      try(function() local sink <close> = io.popen("cat", "w"); sink:lines()() end)
    ]],
      "bad argument #2 to 'read' %(invalid format%).*to 'io.read'"
    )
  end)

  it("a FIFO, by its name and open for both reading and writing", function()
    expect_same(
      [[
      local path = os.tmpname()
      os.remove(path)
      os.execute("mkfifo " .. path)
      local writer = io.popen("(echo a; sleep 0.02; printf b) >" .. path)
      local next, state, control, file = io.lines(path, "L")
      show(state, control, file, next(), next())
      show(next())
      show(file, pcall(next))
      writer:close()
      local both = assert(io.open(path, "r+"))
      show(both:write "own\n":read())
      show(both:close())
      os.remove(path)
    ]],
      'closed file.*"own"'
    )
  end)

  it("what is left in the pipe for a child process", function()
    expect_same(
      [[
      local code = 'if ... then require("evloop").event_loop_start() end '
        .. 'io.stdin:setvbuf "no"; print(io.read("l", 2)); io.flush(); os.execute "cat"'
      local path = os.tmpname()
      io.open(path, "w"):write(code):close()
      os.execute(("(sleep 0.1; printf 'a\\nbcrest') | %s %s %s")
        :format(arg[-1], path, ev.event_loop_running() and "on" or ""))
      os.remove(path)
    ]],
      "^a\tbc\nrest$"
    )
  end)

  it("exit statuses", function()
    expect_same(
      [[
      show(os.execute())
      for _, command in ipairs { "", "true", "exit 3", "sleep 0.01; exit 255", "kill -TERM $$",
        "kill -INT $$", "kill -QUIT $PPID; kill -INT $PPID", "/nonexistent 2>&-", "echo $0 >&2" } do
        show(os.execute(command))
        if not command:find "PPID" then
          show(io.popen(command):close())
          show(io.close(io.popen(command, "w")))
          io.output(io.popen(command, "w"))
          show(io.close())
        end
      end
      show(os.execute(("x"):rep(3e6)))
      sys.handle_signal("INT", "ignore")
      show(os.execute "kill -INT $$")
    ]],
      'nil "exit" 3\n.*nil "signal" 2\n'
    )
  end)

  for name, call in pairs {
    read = "file:read 'a'",
    ["read of a number"] = "file:read 'n'",
    lines = "for _ in file:lines() do end",
    ["read in a coroutine"] = "coroutine.wrap(function() show(file:read()) end)()",
  } do
    it("Ctrl-C in " .. name, function()
      expect_same([[
        local file = io.popen("sleep 0.3; kill -INT $PPID; "
          .. "while kill -0 $PPID; do sleep 0.05; done 2>&-")
        show(xpcall(function() ]] .. call .. [[ end, debug.traceback))
        os.exit(0)
      ]], "interrupted!")
    end)
  end

  it("Ctrl-C in close, and after os.execute", function()
    expect_same(
      [[
      os.execute "true"
      io.popen "sleep 0.3; kill -INT $PPID; sleep 0.05":close()
    ]],
      "interrupted!",
      1
    )
  end)

  it("a signal whose handler ends a read, and one whose handler does not", function()
    expect_same(
      [[
      local function read_with_signal(command)
        local file = io.popen(command)
        local sender = sys.signal_later(300, "USR1", sys.thread_id())
        show(file:read())
        sys.waitpid(sender)
      end
      local watcher = require("evloop.signal").watch "USR1"
      read_with_signal "sleep 0.5; echo a"
      require("evloop").await(watcher:receive())
      watcher:close()
      sys.handle_signal("USR1", "plain")
      read_with_signal "while kill -0 $PPID; do sleep 0.05; done 2>/dev/null"
      os.exit(0)
    ]],
      '^"a"\nnil "[^"]+" 4\n$'
    )
  end)

  it("coroutines", function()
    expect_same(
      [[
      local function closer(fails)
        return setmetatable({}, { __close = function(_, err)
          show("closing", err)
          if fails then error "in close" end
        end })
      end
      local bodies = {
        function(...) return ... end,
        function(...) show(coroutine.yield(...)); return coroutine.yield() end,
        function() error "text" end,
        function() error {} end,
        function() error() end,
        function() local _ <close> = closer(); coroutine.yield(); error("late", 2) end,
        function() local _ <close> = closer(true); error "first" end,
        function() local _ <close> = closer(true); coroutine.yield() end,
        function() return coroutine.resume(coroutine.running()) end,
        function() return pcall(coroutine.close, (coroutine.running())) end,
        function()
          local outer = coroutine.running()
          return coroutine.wrap(function()
            show(pcall(coroutine.close, outer))
            return coroutine.resume(outer)
          end)()
        end,
        function() return debug.traceback() end,
        coroutine.yield,
      }
      for _, body in ipairs(bodies) do
        for resumes = 0, 4 do
          local co, wrapped = coroutine.create(body), coroutine.wrap(body)
          for i = 1, resumes do
            show(coroutine.resume(co, i, nil))
            show(xpcall(function() show(wrapped(i, nil)) end, debug.traceback))
          end
          show(coroutine.status(co), debug.traceback(co))
          show(coroutine.close(co))
        end
      end
      for _, name in ipairs { "create", "resume", "wrap", "close" } do
        show(pcall(coroutine[name], 1))
        show(xpcall(function() coroutine[name](nil) end, debug.traceback))
      end
      local depth = 0
      local function nest() depth = depth + 1; return coroutine.resume(coroutine.create(nest)) end
      show(select(-1, nest()), depth)
      local function nest_wrapped() depth = depth + 1; coroutine.wrap(nest_wrapped)() end
      show(pcall(nest_wrapped))
      show(depth)
      show(ev.await(ev.spawn(function()
        return pcall(coroutine.wrap(function() ev.await(ev.sleep(1)) end))
      end)))
    ]],
      "cannot resume dead coroutine.*C stack overflow"
    )
  end)

  it("debug.gethook", function()
    expect_same(
      [[
      local co = coroutine.create(print)
      show(debug.gethook())
      show(debug.gethook(co))
      debug.sethook(co, print, "cl", 7)
      show(debug.gethook(co))
      debug.sethook(function() end, "r")
      show(debug.gethook())
    ]],
      'function "cl" 7'
    )
  end)
end)
