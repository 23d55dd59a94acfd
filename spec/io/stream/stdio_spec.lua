-- The standard streams, and bytes that are still queued when a program ends.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local programs = require "spec.support.programs"

local PRELUDE = programs.PRELUDE .. 'local stdio, await = require "evloop.stdio", ev.await; '

-- Runs a shell command in which LUA runs `source` and FILE is a scratch file, and returns what it
-- writes to stdout and stderr.
local function shell(command, source, mode)
  local words = { FILE = os.tmpname() }
  local script = os.tmpname()
  local start = mode == "background" and "ev.event_loop_start(); " or ""
  assert(assert(io.open(script, "wb")):write(PRELUDE, start, source)):close()
  words.LUA = ("timeout --foreground -s KILL 60 %s %s"):format(
    os.getenv "EVLOOP_LUA" or "lua5.4",
    script
  )
  local pipe <close> =
    assert(io.popen(("{ %s; } </dev/null 2>&1"):format(command:gsub("%u+", words))))
  local output = pipe:read "a"
  os.remove(script)
  os.remove(words.FILE)
  return output
end

local COPY = [[
  for line in stdio.stdin:lines() do await(stdio.stdout:write(line, "\n")) end
]]

-- Waits for a line while a timer runs, and tells whether the shared flags have changed.
local PROMPT = [[
  local function flags()
    local all = ""
    for fd = 0, 2 do
      local info <close> = assert(io.open("/proc/self/fdinfo/" .. fd))
      all = all .. info:read("a"):match "flags:%s*%d+"
    end
    return all
  end
  local before = flags()
  local _, err = pcall(await, ev.timeout(stdio.stdin:read_line(), 10))
  io.open(os.getenv "ready", "w"):write("yes"):close()
  stdio.stdout:write(err.code, " ", await(stdio.stdin:read_line()), "\n")
  local handles = require("evloop.debug").handles()
  local kind = handles[ev.event_loop_running() and 2 or 1].type
  stdio.stderr:write(kind, flags() == before and " unchanged\n" or " changed\n")
]]

local TYPIST = "export ready=FILE; "
  .. "{ for _ in $(seq 600); do test -s FILE && break; sleep 0.05; done; echo typed; }"

local ENDINGS = {
  ["the script ends"] = "stdio.stdout:write(text)",
  ["main code calls os.exit"] = "stdio.stdout:write(text); os.exit(0)",
  ["os.exit closes the state"] = "stdio.stdout:write(text); os.exit(0, true)",
  ["a task calls os.exit"] = [[ev.run(function()
    await(ev.sleep(5))
    stdio.stdout:write(text:sub(2))
    stdio.stdout:write "x"
    os.exit(0)
  end)]],
}

describe("stdio #unix", function()
  helpers.each_mode(function(mode)
    it("copies from pipe to pipe, and from file to file", function()
      local expected = shell("seq 50000 | cksum", "")
      assert.equal(expected, shell("seq 50000 | LUA | cksum", COPY, mode))
      local command = "seq 50000 >FILE; LUA <FILE >FILE.out; cksum <FILE.out; rm FILE.out"
      assert.equal(expected, shell(command, COPY, mode))
    end)

    it("finds the end of /dev/null", function()
      assert.equal("nil\n", shell("LUA", "print(await(stdio.stdin:read()))", mode))
    end)

    it("shares its place in a file with other writers", function()
      local command = "{ echo a; LUA; echo c; } >FILE; cat FILE"
      assert.equal("a\nb\nc\n", shell(command, [[stdio.stdout:write "b\n"]], mode))
    end)

    it("waits on a pipe without blocking the loop or changing its flags #terminal", function()
      assert.equal("timeout typed\npipe unchanged\n", shell(TYPIST .. " | LUA", PROMPT, mode))
    end)

    it("waits on a terminal without blocking the loop or changing its flags", function()
      local output = shell(TYPIST .. " | script -qec 'LUA' /dev/null", PROMPT, mode)
      assert.matches("timeout typed\r\ntty unchanged\r\n", output, 1, true)
    end)

    it("lets timers run while a pipe is full", function()
      local source = [[
        local writing = stdio.stdout:write(("x"):rep(1 << 20))
        await(ev.sleep(10))
        io.stderr:write(writing:state(), "\n")
        io.open(os.getenv "ready", "w"):write("yes"):close()
      ]]
      local command = "export ready=FILE; LUA | { " .. TYPIST .. "; wc -c; }"
      assert.equal("pending\ntyped\n1048576\n", shell(command, source, mode))
    end)

    it("rejects with EPIPE when the reader has gone, and raises no signal", function()
      local source = [[
        local _, err = pcall(await, stdio.stdout:write(("x"):rep(1 << 20)))
        io.stderr:write(err.code, " ", #sys.blocked_signals(), "\n")
      ]]
      assert.equal("EPIPE 0\n", shell("LUA | true", source, mode))
    end)

    it("ends the script with one line when the reader has gone", function()
      local source = [[
        ev.spawn(await, ev.sleep(60000))
        await(ev.spawn(function()
          await(stdio.stdout:write(("x"):rep(1 << 20)))
        end))
      ]]
      assert.matches("^[^\n]*: cannot write: Broken pipe\n$", shell("LUA | true", source, mode))
    end)

    it("reports a full disk", function()
      local output = shell("LUA >/dev/full", [[stdio.stdout:write "x"; ev.run()]], mode)
      assert.matches("No space left on device", output)
    end)

    it("fails the script whose awaited write is refused", function()
      local output = shell("LUA >/dev/full; echo $?", [[await(stdio.stdout:write "x")]], mode)
      assert.matches("No space left on device.*\n1\n$", output)
    end)

    it("settles a write of main code only when the system has all of it", function()
      local source = [[
        local sys = require "sys"
        local far, near = sys.pipe()
        sys.dup2(near, 1)
        while sys.write(1, ("x"):rep(4096)) do end
        local writing = stdio.stdout:write "y"
        io.stderr:write(writing:state())
        sys.close(far)
        io.stderr:write(" ", select(2, pcall(await, writing)).code)
      ]]
      assert.equal("pending EPIPE", shell("LUA", source, mode))
    end)

    it("keeps the order of stdout and stderr", function()
      local source = [[
        ev.spawn(function()
          for i = 1, 600 do
            local stream = i % 3 == 0 and stdio.stderr or stdio.stdout
            stream:write(i, (" "):rep(i % 50 == 1 and 100000 or 0), "\n")
          end
        end)
      ]]
      local expected = shell("seq 600", "")
      for _, ending in ipairs { "", "ev.run()" } do
        local command = "LUA 2>&1 | { sleep 0.05; tr -d ' '; }"
        assert.equal(expected, shell(command, source .. ending, mode))
        assert.equal(expected, shell("LUA >FILE 2>&1; tr -d ' ' <FILE", source .. ending, mode))
      end
    end)

    it("shows a prompt of io.write before it waits", function()
      local source = [[
        local sys = require "sys"
        local input, output = sys.pipe(), { sys.pipe() }
        sys.dup2(input, 0)
        sys.dup2(output[2], 1)
        io.write "name? "
        pcall(await, ev.timeout(stdio.stdin:read_line(), 1))
        io.stderr:write(tostring(sys.read(output[1])))
      ]]
      assert.equal("name? ", shell("LUA", source, mode))
    end)

    it("reads a terminal again after Ctrl-D", function()
      local source = [[
        local sys = require "sys"
        local master, slave = sys.terminal()
        sys.dup2(slave, 0)
        sys.write(master, "one\n\4two\n\4")
        for _ = 1, 4 do print(await(stdio.stdin:read_line())) end
      ]]
      assert.equal("one\nnil\ntwo\nnil\n", shell("LUA", source, mode))
    end)

    it("writes to the master of a pseudo-terminal", function()
      local source = [[
        local sys = require "sys"
        local master, slave = sys.terminal()
        sys.dup2(slave, 0)
        sys.dup2(master, 1)
        await(stdio.stdout:write "typed\n")
        io.stderr:write(await(ev.timeout(stdio.stdin:read_line(), 20000)))
      ]]
      assert.equal("typed", shell("LUA", source, mode))
    end)

    it("goes one way, and leaves the standard descriptor open when it is closed", function()
      local source = [[
        print(select(2, pcall(stdio.stdin.write, stdio.stdin, "x")):match "only for %a+")
        print(select(2, pcall(stdio.stdout.read, stdio.stdout)):match "only for %a+")
        await(stdio.stdout:close())
        print "still open"
      ]]
      assert.equal("only for reading\nonly for writing\nstill open\n", shell("LUA", source, mode))
    end)

    it("leaves stdin its bytes when stdout, the same socket, is closed", function()
      local source = [[
        local sys = require "sys"
        local near, far = sys.socketpair()
        sys.dup2(near, 0)
        sys.dup2(near, 1)
        sys.write(far, "request\n")
        stdio.stdout:write "greeting\n"
        await(stdio.stdout:close())
        io.stderr:write(await(ev.timeout(stdio.stdin:read_line(), 5000)))
      ]]
      assert.equal("request", shell("LUA", source, mode))
    end)

    it("bounds a close that follows a shutdown", function()
      local source = [[
        stdio.stdout:write(("x"):rep(1 << 20))
        stdio.stdout:shutdown()
        io.stderr:write(select(2, pcall(await, stdio.stdout:close(10))).code, "\n")
        io.open(os.getenv "ready", "w"):write("yes"):close()
      ]]
      local command = "export ready=FILE; LUA | { " .. TYPIST .. "; }"
      assert.equal("timeout\ntyped\n", shell(command, source, mode))
    end)

    for ending, code in pairs(ENDINGS) do
      it("delivers what is queued when " .. ending, function()
        local source = 'local text = ("x"):rep(3000000); ' .. code
        assert.equal("3000000\n", shell("LUA | { sleep 0.1; wc -c; }", source, mode))
        assert.equal("3000000\n", shell("LUA >FILE; wc -c <FILE", source, mode))
      end)
    end
  end)
end)

describe("at the end of a program, #unix", function()
  for _, ending in ipairs { "", "os.exit(0)" } do
    local how = ending == "" and "the script ends" or "it calls os.exit"

    it("a socket delivers what is queued when " .. how, function()
      local listener <close> = net.listen()
      local source = [[await(require("evloop.net").connect("%s", %d)):write(("x"):rep(24 << 20)) ]]
      local command = { os.getenv "EVLOOP_LUA" or "lua5.4", "-e" }
      command[3] = PRELUDE .. source:format(listener:address()) .. ending
      local child = process.run(command)
      local stream <close> = ev.await(ev.timeout(listener:accept(), 30000))
      ev.await(ev.sleep(100))
      assert.equal(24 << 20, #ev.await(stream:read_all()))
      assert.equal("", ev.await(child).stderr)
    end)

    it("a listener removes its socket file when " .. how, function()
      local source = [[Listener = require("evloop.net").listen { path = os.getenv "path" } ]]
      assert.equal("", shell("rm FILE; path=FILE LUA; test -e FILE && echo left", source .. ending))
    end)

    for place, move in pairs {
      ["in a message"] = "Channel = worker.channel(1); await(Channel:send(listener)) ",
      ["on a worker #threads"] = "Pool = worker.pool(1); await(Pool:work(Keep, listener)) ",
    } do
      it(("a listener %s removes its socket file when %s"):format(place, how), function()
        local source = [[
          local worker = require "evloop.worker"
          local listener = require("evloop.net").listen { path = os.getenv "path" }
          function Keep(value) Kept = value end
        ]] .. move
        local command = "rm FILE; path=FILE LUA; test -e FILE && echo left"
        assert.equal("", shell(command, source .. ending))
      end)
    end
  end

  it("a stuck peer is given up with a count, and a file still gets its bytes", function()
    local source = [[
      local net = require "evloop.net"
      local listener <close> = net.listen { path = os.getenv "path" }
      ev.run(function()
        await(net.connect { path = listener:address() }):write(("x"):rep(24 << 20))
        stdio.stdout:write(("x"):rep(3000000))
        os.exit(0)
      end)
    ]]
    assert.matches(
      "^evloop: %d+ bytes could not be delivered to a unix stream: [%a ]+\n3000000\n$",
      shell("path=FILE.socket LUA >FILE; wc -c <FILE", source)
    )
  end)
end)
