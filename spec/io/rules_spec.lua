-- The rules that every kind of handle follows.
local debug = require "evloop.debug"
local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local signal = require "evloop.signal"
local sockets = require "spec.support.sockets"

local await, sleep = ev.await, ev.sleep
local code_of, failure_of, own = sockets.code_of, helpers.failure_of, sockets.own

--- Each opens a source, and returns a function that makes a request, one that causes the n-th
--- result, and one that says which result a value is.
local SOURCES = {
  ["a listener"] = function()
    local listener = own(net.listen())
    return function()
      return listener:accept()
    end, function(n)
      sockets.dial(listener):write(n)
    end, function(stream)
      return tonumber(await(own(stream):read()))
    end
  end,
  ["a UDP socket"] = function()
    local socket = own(net.udp())
    return function()
      return socket:receive()
    end,
      function(n)
        await(socket:send(tostring(n), socket:address()))
      end,
      tonumber
  end,
  ["a watcher #unix"] = function(directory)
    local watcher = own(fs.watch(directory / "."))
    return function()
      return watcher:receive()
    end, function(n)
      await(fs.mkdir(directory / tostring(n)))
      await(sleep(300)) -- a polling watcher knows no order within one interval
    end, function(change)
      return tonumber(change.name)
    end
  end,
  ["a signal watch #unix"] = function()
    local watch, count = own(signal.watch "USR1"), 0
    return function()
      return watch:receive()
    end, function()
      await(process.run { "sh", "-c", "kill -USR1 $PPID" })
    end, function(name)
      count = count + 1
      return name == "USR1" and count
    end
  end,
}

local soon = helpers.soon

--- Whether the promise that `make` returns can be collected once it has lost a race.
local function is_collected_after_losing(make)
  local weak = setmetatable({}, { __mode = "v" })
  await(ev.spawn(function()
    weak[1] = make()
    await(ev.race { weak[1], sleep(1) })
    assert.equal("pending", weak[1]:state())
  end))
  make() -- a child keeps its newest
  collectgarbage()
  collectgarbage()
  return weak[1] == nil
end

describe("only waiting takes", function()
  sockets.each_mode(function()
    for name, open in pairs(SOURCES) do
      it("from " .. name, function()
        local directory <close> = folder()
        local request, cause, identify = open(directory)
        local ignored, loser = request(), request()
        await(ev.race { loser, sleep(1) })
        cause(1)
        cause(2)
        assert.equal(1, identify((soon(request()))))
        assert.equal(2, identify((soon(ignored))))
        assert.equal("pending", loser:state())
      end)

      it("and a failed combinator gives back in order to " .. name, function()
        local directory <close> = folder()
        local request, cause, identify = open(directory)
        local doom = ev.promise()
        local all = ev.await_all { request(), request(), doom }
        local waiter = sockets.waiter(all)
        for n = 1, 3 do
          cause(n)
        end
        await(sleep(20))
        doom:reject { code = "doom" }
        assert.equal("doom", await(waiter))
        for n = 1, 3 do
          assert.equal(n, identify((soon(request()))))
        end
      end)
    end

    it("but reads keep the order of their calls", function()
      local stream = sockets.holding "1\n2\n"
      local first = stream:read_line()
      assert.equal("2", await(stream:read_line()))
      assert.equal("1", await(first))
    end)

    it("and the read of a task that has failed or been cancelled leaves the queue", function()
      local stream = sockets.holding "1\n2\n"
      failure_of(ev.spawn(function()
        stream:read_line()
        error "failed"
      end))
      local task = ev.spawn(function()
        stream:read_line()
        await(sleep(60000))
      end)
      task:cancel()
      assert.equal("cancelled", code_of(task))
      assert.equal("1", await(stream:read_line()))
    end)
  end)
end)

describe("a promise that nobody awaits any more", function()
  sockets.each_mode(function()
    for _, method in ipairs { "write", "flush", "shutdown", "close" } do
      local function call(stream)
        return stream[method](stream, method == "write" and "x" or nil)
      end

      it("is collected: " .. method, function()
        local stream = sockets.pair()
        stream:write(sockets.FLOOD)
        assert.is_true(is_collected_after_losing(function()
          return call(stream)
        end))
      end)

      it("still succeeds: " .. method, function()
        local stream, peer = sockets.pair()
        stream:write(sockets.FLOOD)
        local polled, awaited = call(stream), call(stream)
        await(ev.race { polled, awaited, sleep(1) })
        stream:shutdown():catch(function() end)
        await(peer:read_all())
        stream:abort()
        assert.equal("fulfilled", polled:state())
        assert.equal(method == "close" and 0 or nil, (await(awaited)))
      end)

      it("still fails, and unreported if it is awaited: " .. method, function()
        local reports <close> = helpers.collect_reports()
        local stream, peer = sockets.pair()
        stream:write(sockets.FLOOD)
        local late = call(stream)
        peer:abort()
        await(sleep(50))
        assert.is_true(failure_of(late).undelivered > 0)
        ev.run()
        assert.equal(0, #reports)
      end)
    end

    it("leaves a failed write to be reported, once", function()
      local reports <close> = helpers.collect_reports()
      local stream, peer = sockets.pair()
      local write, flush = stream:write(sockets.FLOOD), stream:flush()
      peer:abort()
      repeat
        await(sleep(5))
      until write:state() == "rejected"
      assert.equal("rejected", flush:state())
      ev.run()
      assert.equal(1, #reports)
    end)

    it("is collected, or still succeeds: a child's wait #unix", function()
      local child <close> = process.spawn { "sleep", 60 }
      local early = child:wait()
      assert.is_true(is_collected_after_losing(function()
        return child:wait()
      end))
      await(child:close())
      assert.equal("fulfilled", early:state())
      assert.same({ signal = "TERM" }, await(early))
    end)
  end)
end)

describe("a file error has the path", function()
  sockets.each_mode(function()
    it("for every call", function()
      local path = sockets.free_path() .. "/missing"
      for _, name in ipairs { "read_file", "open", "stat", "list", "mkdir", "remove" } do
        assert.equal(path, failure_of(fs[name](path)).path)
      end
      assert.equal(path, failure_of(fs.write_file(path, "")).path)
      assert.equal(path, failure_of(fs.rename(path, path .. "2")).path)
      assert.equal(path, failure_of(fs.watch, path).path)
    end)

    it("for limits, streams and watchers #unix", function()
      local directory <close> = folder()
      local path = directory / "file"
      await(fs.write_file(path, "four"))
      assert.equal(path, failure_of(fs.read_file(path, 1)).path)
      local stream, watcher = await(fs.open(path)), fs.watch(path)
      assert.equal(path, failure_of(stream:read_exactly(5)).path)
      stream:abort()
      watcher:close()
      assert.equal(path, failure_of(stream:read()).path)
      assert.equal(path, failure_of(watcher:receive()).path)
    end)

    it("for a failed write #linux", function()
      local stream = own(await(fs.open("/dev/full", "w")))
      stream:write "x"
      local err = failure_of(stream:flush())
      assert.same({ "ENOSPC", "/dev/full" }, { err.code, err.path })
    end)
  end)
end)

describe("a write that the on_error handler does not await", function()
  it("fails to stderr, and not back to the handler #linux", function()
    local status, stdout, stderr = programs.run [[
      local ev, fs = require "evloop", require "evloop.fs"
      local calls = 0
      ev.on_error(function(err)
        calls = calls + 1
        if calls < 5 then
          ev.await(fs.open("/dev/full", "w")):write(tostring(err))
        end
      end)
      ev.spawn(error, "first")
      for _ = 1, 5 do
        pcall(ev.run)
      end
      print(calls)
    ]]
    assert.equal("1\n", stdout, status)
    assert.matches("unobserved failure: cannot write", stderr)
  end)
end)

describe("virtual time", function()
  it("does not wait for an idle listener or signal watch #unix", function()
    local listener <close> = net.listen()
    local watch <close> = signal.watch "USR1"
    local started = os.time()
    debug.virtual_time(function()
      local idle = ev.race { listener:accept(), watch:receive() }
      local waiter = sockets.waiter(idle)
      for _ = 1, 20000 do
        await(sleep(1000))
      end
      idle:cancel()
      assert.equal("cancelled", await(waiter))
    end)
    assert.is_true(os.time() - started < 15)
  end)
end)
