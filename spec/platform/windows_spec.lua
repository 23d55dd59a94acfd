-- What is particular to Windows.
local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local signal = require "evloop.signal"
local sockets = require "spec.support.sockets"
local stdio = require "evloop.stdio"
local sys = require "sys"
local terminal = require "evloop.terminal"
local worker = require "evloop.worker"

local await, code_of, own = ev.await, sockets.code_of, sockets.own

describe("on Windows #windows", function()
  sockets.each_mode(function()
    it("the loop uses select, and its thread does not start", function()
      assert.same({ poller = "select", threads = false }, ev.build)
      assert.is_false(ev.event_loop_start())
      assert.is_false(ev.event_loop_running())
    end)

    for _, absent in ipairs {
      { "process.spawn", process.spawn, { "cmd", env = { A = "b" } } },
      { "process.run", process.run, { "cmd" } },
      { "signal.wait", signal.wait, "INT" },
      { "signal.watch", signal.watch, "TERM" },
      { "terminal.is_terminal", terminal.is_terminal, io.stdout },
      { "terminal.size", terminal.size },
      { "terminal.raw", terminal.raw },
      { "fs.watch", fs.watch, "." },
      { "listening on a path", net.listen, { path = "socket" } },
      { "connecting to a path", net.connect, { path = "socket" } },
      { "reuse_port", net.listen, { reuse_port = true } },
    } do
      it(absent[1] .. " says that it is not available", function()
        local err = helpers.failure_of(function()
          await(absent[2](absent[3]))
        end)
        assert.equal("ENOSYS", err.code)
        assert.matches(": not available on Windows$", err.message)
      end)
    end

    it("stdio, and waiting for a file, say so too", function()
      local err = helpers.failure_of(function()
        return stdio.stdout
      end)
      assert.matches("not available on Windows", err.message)
      assert.matches("not available on Windows", helpers.failure_of(ev.readable, io.stdin))
    end)

    it("a number that is no socket cannot be waited for", function()
      assert.equal("EBADF", code_of(ev.readable(1)))
    end)

    it("Winsock's errors have the usual names, and messages", function()
      local port = sockets.free_port()
      local err = helpers.failure_of(net.connect("127.0.0.1", port))
      assert.equal("ECONNREFUSED", err.code)
      assert.matches(port .. ": Connection refused$", err.message)
      local socket = own(net.udp())
      assert.equal("EMSGSIZE", code_of(socket:send(("x"):rep(70000), socket:address())))
    end)

    it("a datagram that nobody takes does not fail the next receive", function()
      local socket, gone = own(net.udp()), net.udp()
      local host, port = gone:address()
      gone:close()
      await(socket:send("lost", host, port))
      await(socket:send("kept", socket:address()))
      assert.equal("kept", (await(socket:receive())))
    end)

    it("many more than 64 sockets can be waited for at once", function()
      local listener <close> = net.listen()
      local peers, lines, expected = {}, {}, {}
      for i = 1, 300 do
        lines[i] = ev.spawn(await, sockets.dial(listener):read_line())
        peers[i], expected[i] = own(await(listener:accept())), tostring(i)
      end
      await(ev.sleep(1))
      for i, peer in ipairs(peers) do
        peer:write(i .. "\n")
      end
      assert.same(expected, await(ev.await_all(lines)))
    end)

    it("what a task wrote is sent when it calls os.exit", function()
      local listener <close> = net.listen()
      local status = helpers.run_lua(([[
        local ev, net = require "evloop", require "evloop.net"
        ev.run(function()
          ev.await(net.connect(%q, %d)):write "last words"
          os.exit(3)
        end)
      ]]):format(listener:address()))
      assert.equal(3, status)
      assert.equal("last words", await(own(await(listener:accept())):read_exactly(10)))
    end)

    it("a pool has a thread for each core, and they run at once", function()
      local pool <close> = worker.pool()
      assert.equal(
        tonumber(os.getenv "EVLOOP_CORES" or os.getenv "NUMBER_OF_PROCESSORS"),
        pool.size
      )
      local dir <close> = folder()
      local function meet(path, index, count)
        assert(io.open(path .. index, "w")):close()
        for other = 1, count do
          repeat
            local file <close> = io.open(path .. other)
          until file
        end
        return sys.thread_id()
      end
      local jobs, seen = {}, { [sys.thread_id()] = true }
      for index = 1, pool.size do
        jobs[index] = pool:work(meet, dir / "here", index, pool.size)
      end
      for _, thread in ipairs(await(ev.timeout(ev.await_all(jobs), 20000))) do
        assert.is_nil(seen[thread])
        seen[thread] = true
      end
    end)

    it("a worker's stack holds as many nested C calls as Lua allows", function()
      local pool <close> = worker.pool(1)
      local function nest()
        return (("x"):gsub(".", nest))
      end
      assert.matches("stack overflow", tostring(helpers.failure_of(await, pool:work(nest))))
    end)

    it("timers go on while a file call waits", function()
      local name = [[\\.\pipe\evloop-]] .. sys.thread_id()
      local pipe = sys.open_pipe(name)
      local file <close> = await(fs.open(name))
      local read = file:read()
      assert.equal(
        "slept",
        await(ev.race { read, ev.sleep(50):next(function()
          return "slept"
        end) })
      )
      sys.finish_pipe(pipe, "at last")
      assert.equal("at last", await(read))
    end)

    it("a name is looked up on another thread", function()
      local _, stdout = helpers.run_lua [[
        local ev, net, sys = require "evloop", require "evloop.net", require "sys"
        local before = sys.thread_count()
        ev.await(net.resolve "localhost")
        io.write(tostring(sys.thread_count() > before))
      ]]
      assert.equal("true", stdout)
    end)

    it("ExitProcess does not wait for the threads that it has killed", function()
      local dir <close> = folder()
      local status = helpers.run_lua(dir:script [[
        local fs = require "evloop.fs"
        for index = 1, 200 do fs.write_file(dir .. "/file", ("x"):rep(1e5)) end
        require("sys").exit_process(5)
      ]])
      assert.equal(5, status)
    end)

    it("changes to one path keep their order, however it is spelled", function()
      local dir <close> = folder()
      local lfs, large = require "lfs", ("o"):rep(4 << 20)
      local before = lfs.currentdir()
      assert(lfs.chdir(dir.path))
      local _ <close> = setmetatable({}, {
        __close = function()
          lfs.chdir(before)
        end,
      })
      for _, path in ipairs { "file", dir / "FILE", dir.path .. "\\.\\file" } do
        await(ev.await_all { fs.write_file(dir / "file", large), fs.write_file(path, "new") })
        assert.equal(3, #dir:get "file")
      end
    end)

    it("a large file can be removed as soon as it is closed", function()
      local dir <close> = folder()
      for _, ending in ipairs { "close", "abort" } do
        local file = await(fs.open(dir:put("file", ("x"):rep(9 << 20))))
        await(file:read_exactly(1))
        await(file[ending](file))
        assert(os.remove(dir / "file"))
      end
    end)

    it("files keep their bytes, and paths take either slash", function()
      local dir <close> = folder()
      await(fs.mkdir(dir / "a\\b/c", { parents = true }))
      local path, bytes = dir / "a/b\\c/file", "\n\r\n\26\0"
      await(fs.write_file(path, "old"))
      await(fs.write_file(path, bytes))
      assert.equal(bytes, await(fs.read_file(path)))
      local status = await(fs.stat(path))
      assert.same({ "file", #bytes }, { status.type, status.size })
      assert.near(os.time(), status.modified, 60)
      assert.same({ "file" }, await(fs.list(dir / "a/b/c")))
      assert.equal("ENOTEMPTY", code_of(fs.remove(dir / "a/b/c")))
      await(fs.rename(path, dir / "moved"))
      await(fs.remove(dir / "a/b/c"))
      assert.equal("ENOENT", code_of(fs.stat(dir / "a/b/c")))
    end)
  end)
end)
