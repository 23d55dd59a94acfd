-- The programs in examples/, as child processes, against redis-server, curl and wrk on loopback.
local ev = require "evloop"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local services = require "spec.support.services"
local await, eventually = ev.await, require("spec.support.system").eventually

local soon = helpers.soon

-- Programs of the system are not built for the sanitizer that may be preloaded here.
local function tool(command)
  command.env = { LD_PRELOAD = false }
  return command
end

local on_close = helpers.on_close

helpers.each_mode(function(mode)
  local function example(name, command)
    return programs.example(mode, name, command)
  end

  describe("examples/proxy.lua", function()
    -- A proxy in front of a server with this handler. Closing it ends both.
    local function proxy_to(handler, idle_ms)
      local target = net.listen()
      local serving = target:serve(handler)
      local host, port = target:address()
      local child = process.spawn(example("proxy", { 0, host, port, idle_ms, stderr = "pipe" }))
      local proxy = on_close(function()
        soon(child:close())
        serving:cancel()
        pcall(await, serving)
      end)
      proxy.child, proxy.target = child, target
      proxy.port = tonumber(soon(child.stderr:read_line()):match "^listening on .*:(%d+)$")
      proxy.url = ("http://127.0.0.1:%d/"):format(proxy.port)
      function proxy.connect()
        return soon(net.connect("127.0.0.1", proxy.port))
      end
      return proxy
    end

    -- wrk resets its connections when its time is up.
    local function http(body)
      local response = ("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body)
      return function(stream)
        pcall(function()
          while await(stream:read_until "\r\n\r\n") do
            await(stream:write(response))
          end
        end)
        stream:abort()
      end
    end

    local function echo(stream)
      for line in stream:lines() do
        await(stream:write(line, "\n"))
      end
    end

    local function assert_echoes(stream)
      stream:write "hello\n"
      assert.equal("hello", soon(stream:read_line()))
    end

    it("carries a download to curl", function()
      local body = ("0123456789abcdef\0\r\n"):rep(200000)
      local proxy <close> = proxy_to(http(body))
      local curl = soon(process.run(tool { "curl", "-q", "-sS", "--noproxy", "*", proxy.url }))
      assert.equal(0, curl.code, curl.stderr)
      assert.is_true(curl.stdout == body)
    end)

    it("carries the load of wrk without an error", function()
      local proxy <close> = proxy_to(http "hello")
      local wrk = soon(process.run(tool { "wrk", "-t1", "-c16", "-d1s", "-T60s", proxy.url }))
      assert.equal(0, wrk.code, wrk.stderr)
      assert.is_true(tonumber(wrk.stdout:match "(%d+) requests in") > 0)
      assert.not_matches("Socket errors", wrk.stdout)
      assert.not_matches("Non%-2xx", wrk.stdout)
    end)

    it("passes a half-close on, and the answer back", function()
      local proxy <close> = proxy_to(function(stream)
        stream:write(await(stream:read_all()):upper())
      end)
      local client <close> = proxy.connect()
      client:write "question"
      soon(client:shutdown())
      assert.equal("QUESTION", soon(client:read_all()))
    end)

    it("holds a sender back until the client reads", function()
      local chunk, stalled, sent = ("x"):rep(1 << 20), ev.promise(), 0
      local proxy <close> = proxy_to(function(stream)
        while sent < 256 * #chunk and stalled:state() == "pending" do
          sent = sent + #chunk
          if await(ev.first { written = stream:write(chunk), late = ev.sleep(300) }) == "late" then
            stalled:resolve(true)
          end
        end
        stalled:resolve(false)
      end)
      local client <close> = proxy.connect()
      assert.is_true(soon(stalled))
      assert.equal(sent, #soon(client:read_all()))
    end)

    it("drops an idle connection, but not while one direction is busy", function()
      local proxy <close> = proxy_to(function(stream)
        for _ = 1, 30 do
          stream:write "."
          await(ev.sleep(50))
        end
        await(stream:read())
      end, 1000)
      local client <close> = proxy.connect()
      assert.equal(("."):rep(30), soon(client:read_exactly(30)))
      assert.equal("ECONNRESET", select(2, pcall(soon, client:read())).code)
      assert.matches("idle for too long", soon(proxy.child.stderr:read_line()))
    end)

    it("outlives a target that is down", function()
      local proxy <close> = proxy_to(echo)
      proxy.target:close()
      for _ = 1, 2 do
        local client <close> = proxy.connect()
        assert.is_nil(soon(client:read()))
      end
      proxy.child:kill "TERM"
      assert.matches("refused", soon(proxy.child.stderr:read_all()))
      assert.equal(0, soon(proxy.child:wait()).code)
    end)

    it("on SIGTERM refuses new connections, and exits once the open ones have ended", function()
      local proxy <close> = proxy_to(echo)
      local client <close> = proxy.connect()
      assert_echoes(client)
      proxy.child:kill "TERM"
      assert.equal("shutting down", soon(proxy.child.stderr:read_line()))
      assert.equal("ECONNREFUSED", helpers.failure_of(proxy.connect).code)
      assert_echoes(client)
      soon(client:close())
      assert.equal("", soon(proxy.child.stderr:read_all()))
      assert.equal(0, soon(proxy.child:wait()).code)
    end)
  end)

  describe("examples/redis.lua", function()
    local function run_against_redis(input)
      local redis <close> = services.redis()
      return soon(process.run(example("redis", { redis.dir / "socket", input = input })))
    end

    it("prints every kind of reply", function()
      local result = run_against_redis [[
        SET name évloop
        GET name
        GET missing

        RPUSH list a b
        LRANGE list 0 -1
        MULTI
        LRANGE list 5 9
        MGET missing name
        EXEC
        INCR name
        PING
      ]]
      local expected = "OK\névloop\n(nil)\n2\n[a, b]\nOK\nQUEUED\nQUEUED\n[[], [(nil), évloop]]\n"
        .. "(error) ERR value is not an integer or out of range\nPONG\n"
      assert.same({ code = 0, stdout = expected, stderr = "" }, result)
    end)

    it("takes quoted words, any bytes, CRLF and a last line without its end", function()
      local result = run_against_redis 'RPUSH l "a b" "" \0\255\r\nGET "l\r\nLRANGE l 0 -1'
      local expected = "3\n(error) a quote is left open\n[a b, , \0\255]\n"
      assert.same({ code = 0, stdout = expected, stderr = "" }, result)
    end)

    it("pipelines 5,000 commands, and keeps their replies in order", function()
      local result = run_against_redis(("INCR count\n"):rep(5000) .. "INFO stats\n")
      assert.equal(0, result.code, result.stderr)
      local next_line = result.stdout:gmatch "[^\n]+"
      for count = 1, 5000 do
        assert.equal(tostring(count), next_line())
      end
      assert.is_true(tonumber(result.stdout:match "total_reads_processed:(%d+)") < 2500)
    end)

    it("fails when the server goes away", function()
      local result = run_against_redis "SHUTDOWN NOSAVE\n"
      assert.equal(1, result.code)
      assert.matches("the server closed the connection", result.stderr)
    end)
  end)

  describe("examples/parallel.lua", function()
    local function temporary_file()
      local file = on_close(function(self)
        os.remove(self.path)
      end)
      file.path = os.tmpname()
      return file
    end

    it("runs commands side by side, and keeps the output of each together", function()
      local file <close> = temporary_file()
      local meet = "echo %s1; echo >>%s; until [ $(wc -l <%s) = 2 ]; do sleep 0.01; done; echo %s2"
      local a = meet:format("a", file.path, file.path, "a")
      local b = meet:format("b", file.path, file.path, "b")
      local result = soon(process.run(example("parallel", { 2, a, b })))
      assert.equal(0, result.code, result.stderr)
      assert.equal(12, #result.stdout)
      assert.matches("a1\na2\n", result.stdout)
      assert.matches("b1\nb2\n", result.stdout)
    end)

    it("keeps to its limit, and goes on after a failure", function()
      local command = example("parallel", { 1, "sleep 0.1; echo a", "exit 3", "echo b >&2" })
      assert.same(
        { code = 1, stdout = "a\nb\n", stderr = "failed (3): exit 3\n" },
        soon(process.run(command))
      )
    end)

    it("ends the commands and their children on Ctrl-C, and starts no more", function()
      local file <close> = temporary_file()
      local function pids()
        local list = {}
        for pid in await(fs.read_file(file.path)):gmatch "%d+" do
          list[#list + 1] = pid
        end
        return list
      end
      local nested = ("sleep 100 & echo $$ $! >>%s; wait"):format(file.path)
      local runner <close> = process.spawn(example("parallel", { 2, nested, nested, nested }))
      eventually(function()
        return #pids() == 4
      end)
      runner:kill "INT"
      assert.equal(130, soon(runner:wait()).code)
      -- An orphan stays a zombie where the first process reaps nothing.
      eventually(function()
        local ps = soon(process.run(tool { "ps", "-o", "stat=", "-p", table.concat(pids(), ",") }))
        return ps.stdout:gsub("Z%S*", ""):find "^%s*$"
      end)
      assert.equal(4, #pids())
    end)
  end)
end)

describe("examples/demo.lua", function()
  it("with threads, shows a task going on beside computation and a child process", function()
    local result = soon(process.run(programs.example("cooperative", "demo", {})))
    assert.same({ 0, "" }, { result.code, result.stderr })
    assert.matches("main code has their results: 10, 20, 30\n", result.stdout)

    local function wakings_between(first, last)
      return select(2, result.stdout:match(first .. "(.*)" .. last):gsub("a task wakes", ""))
    end
    local computing = wakings_between("while main code computes", "main code ends")
    local waiting = wakings_between("waits for a child process", "os.execute returns")
    if ev.build.threads then
      assert.is_true(computing >= 1, result.stdout)
      -- One waking could come from the safe point that follows the call.
      assert.is_true(waiting >= 2, result.stdout)
    else
      assert.same({ 0, 0 }, { computing, waiting })
    end
  end)
end)
