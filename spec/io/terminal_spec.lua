local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local session = require "spec.support.session"
local terminal = require "evloop.terminal"

local PRELUDE = [[
  local ev, stdio, terminal = require "evloop", require "evloop.stdio", require "evloop.terminal"
  local signal, sys = require "evloop.signal", require "sys"
  local function is_raw() return io.popen("LD_PRELOAD= stty"):read("a"):find "%-icanon" ~= nil end
  local function ready() print("ready " .. io.open("/proc/self/stat"):read "n" .. ".") end
  local function key() print("key " .. ev.await(stdio.stdin:read(1)):byte() .. ".") end
]]

local function kill(name, pid)
  assert.equal(0, ev.await(process.run { "sh", "-c", ("kill -%s %d"):format(name, pid) }).code)
end

helpers.each_mode(function(mode)
  describe("evloop.terminal #terminal", function()
    local dir

    setup(function()
      dir = folder()
    end)

    teardown(function()
      dir:__close()
    end)

    local function start(source, script)
      local path = dir:put("program.lua", PRELUDE .. source)
      return session.on_terminal(mode, ("p=%s; %s"):format(path, script or "lua $p; mode"))
    end

    it("tells terminals from pipes and closed streams, and gives the size of the moment", function()
      local user <close> = start(
        [[
          local is, opened = terminal.is_terminal, ev.await(require("evloop.fs").open "/dev/tty")
          print(is(stdio.stdin), is(io.stdin), is(stdio.stdout), is(io.stdout), is(opened))
          ev.await(opened:close())
          print(is(opened), terminal.size())
          local resized = signal.wait "WINCH"
          os.execute "stty cols 99 rows 33"
          print(ev.await(resized), ev.await(ev.spawn(terminal.size)))
          os.execute "stty cols 0 rows 0"
          print(terminal.size())
        ]],
        "lua $p | cat"
      )
      user:expect "^true\ttrue\tfalse\tfalse\ttrue\r\nfalse\t40\t12\r\nWINCH\t99\t33\r\nnil\r\n"
    end)

    for caller, call in pairs { ["main code"] = "body()", ["a task"] = "ev.run(body)" } do
      it("gives keys singly and without echo, in " .. caller, function()
        local user <close> = start([[
          local function body()
            local _ <close> = terminal.raw()
            ready()
            for _ = 1, 5 do key() end
          end
        ]] .. call .. [[; print(is_raw())]])
        user:expect "ready %d+%.\r\n"
        for key in ("a\r\4\19\22"):gmatch "." do
          user:type(key)
          assert.equal(("key %d."):format(key:byte()), user:expect "(.-)\r\n")
        end
        user:expect "false"
        user:expect_restored(0)
      end)
    end

    it("stays raw until the last close, and leaves the signals as they were", function()
      local user <close> = start [[
        ev.await(ev.sleep(1))
        local before = sys.dispositions()
        local first, second = terminal.raw(), terminal.raw()
        first:close(); first:close()
        local between = is_raw()
        second:close()
        for number, action in pairs(sys.dispositions()) do assert(before[number] == action) end
        local after = is_raw()
        terminal.raw(); collectgarbage(); collectgarbage()
        local uncollected = is_raw()
        require("evloop.debug").reset()
        print(between, after, uncollected, is_raw())
      ]]
      user:expect "true\tfalse\ttrue\tfalse"
      user:expect_restored(0)
    end)

    for _, way in ipairs {
      { "the end of the script", 0, "terminal.raw()" },
      { "an error", 1, "terminal.raw(); error 'oops'" },
      { "os.exit", 3, "local _ <close> = terminal.raw(); os.exit(3)" },
      { "os.exit that closes the state", 3, "terminal.raw(); ev.run(os.exit, 3, true)" },
      {
        "os.exit in a worker #threads",
        3,
        [[
        terminal.raw()
        ev.await(require("evloop.worker").pool(1):work(function() os.exit(3) end))
      ]],
      },
    } do
      it("restores the mode after " .. way[1], function()
        local user <close> = start(way[3])
        user:expect_restored(way[2])
      end)
    end

    it("restores the mode at Ctrl-C", function()
      local user <close> = start "terminal.raw(); ev.spawn(key); ready(); ev.run()"
      user:expect "ready"
      user:type "\3"
      user:expect "interrupted"
      user:expect_restored(1)
    end)

    it("restores the mode at a second Ctrl-C, which is fatal", function()
      local user <close> =
        start "terminal.raw(); pcall(sys.raise, 'INT'); print(is_raw()); sys.raise 'INT'"
      user:expect "true"
      user:expect_restored(130)
    end)

    it("restores the mode before a signal ends the process", function()
      local statuses = { HUP = 129, QUIT = 131, PIPE = 141, TERM = 143 }
      if not helpers.sanitized then -- A sanitizer has its own handlers for these.
        statuses.ABRT, statuses.SEGV = 134, 139
      end
      for name, status in pairs(statuses) do
        local user <close> = start "terminal.raw(); ready(); key()"
        kill(name, user:expect "ready (%d+)%.")
        user:expect_restored(status)
      end
    end)

    it("stays raw through a watched signal, and is restored once that is fatal again", function()
      local user <close> = start [[
        local watch = signal.watch "TERM"
        terminal.raw()
        ready()
        print(ev.await(watch:receive()), is_raw())
        watch:close()
        ready()
        key()
      ]]
      kill("TERM", user:expect "ready (%d+)%.")
      user:expect "TERM\ttrue"
      kill("TERM", user:expect "ready (%d+)%.")
      user:expect_restored(143)
    end)

    it("is left alone by the child of a fork #threads_after_fork", function()
      local user <close> = start [[
        terminal.raw()
        local pid = sys.fork()
        if pid == 0 then os.exit(0) end
        sys.waitpid(pid)
        print(is_raw())
      ]]
      user:expect "true"
      user:expect_restored(0)
    end)

    describe("under job control #prompt_signals", function()
      local KEYS = [[
        local _ <close> = terminal.raw()
        for _ = 1, 2 do
          repeat ev.await(ev.sleep(5)) until is_raw()
          ready()
          key()
        end
      ]]
      local REPORT = 'echo "status $?."; mode; '
      local FOREGROUND = "fg; " .. REPORT

      it("gives the mode back at each Ctrl-Z, and is raw again after fg", function()
        local user <close> = start(KEYS, "lua $p; mode; " .. FOREGROUND:rep(2))
        for _ = 1, 2 do
          user:expect "ready"
          user:type "\26"
          user:expect_restored(148)
          user:type "x"
          user:expect "key 120"
        end
        user:expect_restored(0)
      end)

      it("leaves the mode alone in the background, even as it dies there", function()
        local user <close> = start(
          "terminal.raw(); ready(); ev.await(ev.sleep(60000))",
          "lua $p; mode; stty -echo; first=$(stty -g); bg; kill %1; wait %1; " .. REPORT
        )
        user:expect "ready"
        user:type "\26"
        user:expect_restored(148)
        user:expect_restored(143)
      end)

      it("waits for the foreground before it begins", function()
        local user <close> = start(
          "terminal.raw(); print(is_raw())",
          'LD_PRELOAD=$PRELOAD "$EVLOOP_LUA" $p & '
            .. "until ps -o stat= -p $! | grep -q T; do sleep 0.01; done; mode; "
            .. FOREGROUND
        )
        assert.equal("restored", user:expect "mode (%a+)\r")
        user:expect "true"
        user:expect_restored(0)
      end)

      it("is raw again after STOP, though the shell has reset the mode", function()
        local user <close> = start(KEYS, "lua $p; stty $first; mode; " .. FOREGROUND)
        kill("STOP", user:expect "ready (%d+)%.")
        user:expect_restored(147)
        user:type "x"
        user:expect "ready"
        user:type "y"
        user:expect "key 121"
        user:expect_restored(0)
      end)
    end)
  end)

  describe("evloop.terminal without a terminal #unix", function()
    it("finds none, has no size, and refuses raw mode", function()
      local _, stdout, stderr = helpers.run_lua(PRELUDE .. [[
        local closed = io.tmpfile(); closed:close()
        local is = terminal.is_terminal
        print(is(stdio.stdin), is(io.stdout), is(closed), terminal.size())
        print(select(2, pcall(terminal.raw)).code)
      ]], { mode = mode })
      assert.equal("false\tfalse\tfalse\tnil\nENOTTY\n", stdout, stderr)
    end)

    it("refuses wrong arguments, at the caller's line", function()
      for name, complaint in pairs {
        is_terminal = "stream or file expected, got table",
        size = "no argument expected",
        raw = "no argument expected",
      } do
        local err = helpers.failure_of(function()
          terminal[name] { echo = true }
        end)
        assert.matches("terminal_spec.lua:%d+: bad argument #1 .*" .. complaint, err)
      end
    end)
  end)
end)
