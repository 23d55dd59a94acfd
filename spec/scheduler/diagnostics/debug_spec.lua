local busy = require "spec.support.busy"
local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local programs = require "spec.support.programs"
local sync = require "evloop.sync"
local worker = require "evloop.worker"

local await, sleep, failure_of = ev.await, ev.sleep, helpers.failure_of

local ADDRESS = helpers.windows and ("%x"):rep(16) or "0x%x+"
local HOUR = 3600 * 1000

-- Runs `source` under the name "app", so that its line numbers are fixed.
local function app(source, ...)
  local env = setmetatable({ ev = ev, await = await, sync = sync }, { __index = _G })
  return assert(load(source, "=app", "t", env))(...)
end

-- Without the loop thread, which is internal.
local function listing()
  local file <close> = io.tmpfile()
  debug.print_handles(file)
  file:seek "set"
  return (file:read("a"):gsub(ADDRESS, "@"):gsub("^%[%-AI%] loop thread @\n", ""))
end

local HANG = [[
  local channel = sync.channel()
  local task = ev.spawn(function()
    await(channel:receive())
  end)
  return task
]]

-- The checked build's finalisers leave tasks of their own in any listing.
describe("the listing of handles #unchecked", function()
  helpers.each_mode(function()
    after_each(debug.reset)

    it("has only the loop thread when nothing is live", function()
      debug.reset()
      assert.equal("", listing())
      assert.equal(ev.event_loop_running() and 1 or 0, #debug.handles())
    end)

    it("says where a task waits, and for what", function()
      local task = app(HANG)
      assert.equal(
        "[R--] task @ waits at app:3 for receive @, spawned at app:2\n"
          .. "[R--] receive @ on channel @\n",
        listing()
      )
      local handles = debug.handles()
      assert.equal(task, handles[#handles - 1].promise)
      assert.equal("task", handles[#handles - 1].type)
    end)

    it("flags what is active and what is unreferenced", function()
      ev.spawn(await, sleep(HOUR))
      assert.matches("[RA-] timer @", listing(), 1, true)
      debug.reset()
      ev.spawn(await, sleep(HOUR)):unref()
      assert.matches("[-A-] timer @", listing(), 1, true)
    end)

    it("is part of a deadlock error", function()
      local err = failure_of(app(HANG))
      assert.equal("deadlock", err.code)
      assert.matches(listing(), err.message:gsub(ADDRESS, "@") .. "\n", 1, true)
    end)

    it("refuses what is not a file", function()
      assert.matches("open file expected", failure_of(debug.print_handles, "out.txt"))
    end)
  end)
end)

describe("a traceback", function()
  local CHAIN = [[
    local gate = ...
    local inner = ev.async(function()
      await(gate)
      error("boom")
    end)
    local middle = ev.async(function()
      await(inner())
    end)
    local outer = ev.async(function()
      await(middle())
    end)
    local task = ev.spawn(function()
      await(outer())
    end)
    return task
  ]]

  local function lines_in(text)
    local lines = {}
    for line in text:gmatch "\n\t([^\n]*)" do
      local number = line:match "^app:(%d+): in " or line:match "^in a task spawned at app:(%d+)$"
      table.insert(lines, tonumber(number) or line)
    end
    return lines
  end

  helpers.each_mode(function()
    it("of a failure names the raise, each await and each spawn, and nothing else", function()
      local task = app(CHAIN, sleep(1))
      assert.equal("app:4: boom", failure_of(task))
      assert.same({ 4, 7, 7, 10, 10, 13, 13, 12 }, lines_in(debug.traceback(task)))
    end)

    it("of a waiting task leads to what it waits for", function()
      local task = app(CHAIN, ev.promise())
      local text = debug.traceback(task)
      task:cancel()
      assert.same({ 13, 12, 10, 13, 7, 10, 3, 7 }, lines_in(text))
      assert.matches("promise " .. ADDRESS .. "$", text)
    end)

    it("of a group's failure is its child's", function()
      local group = app [[
        return ev.group(function(g)
          g:spawn(function()
            error("boom")
          end)
        end)
      ]]
      failure_of(group)
      assert.same({ 3, 2 }, lines_in(debug.traceback(group)))
    end)

    it("is empty for a fulfilled promise, and refused for anything but a promise", function()
      assert.equal("", debug.traceback(ev.spawn(os.time)))
      assert.matches("promise expected", failure_of(debug.traceback, {}))
    end)
  end)
end)

describe("virtual time", function()
  helpers.each_mode(function()
    it("runs a day of timers at their exact times, in a fixed order", function()
      local log, expected = {}, {}
      for minute = 1, 24 * 60 do
        table.insert(expected, "a" .. minute)
        table.insert(expected, "b" .. minute)
      end
      debug.virtual_time(ev.run, function()
        local start = ev.now()
        for _, name in ipairs { "a", "b" } do
          ev.spawn(function()
            for _ = 1, 24 * 60 do
              await(sleep(60000))
              table.insert(log, ("%s%g"):format(name, (ev.now() - start) / 60000))
            end
          end)
        end
      end)
      assert.same(expected, log)
    end)

    it("stands still while main code computes", function()
      debug.virtual_time(function()
        local start, task = ev.now(), ev.spawn(await, sleep(1))
        busy.work(20)
        assert.equal(start, ev.now())
        assert.equal("pending", task:state())
        await(task)
        assert.equal(start + 1, ev.now())
      end)
    end)

    it("passes on arguments, results and errors, and never turns the clock back", function()
      local start = ev.now()
      assert.same({ 2, 3 }, { debug.virtual_time(select, 2, 1, 2, 3) })
      local err = failure_of(debug.virtual_time, await, ev.timeout(ev.promise(), HOUR))
      assert.equal("timeout", err.code)
      local after = ev.now()
      assert.is_true(after >= start + HOUR)
      busy.work(2)
      assert.is_true(ev.now() >= after + 1)
      assert.matches("function expected", failure_of(debug.virtual_time))
    end)

    it("does not jump over I/O that is outstanding #unix", function()
      local child <close> = assert(io.popen "sleep 0.05")
      local winner = debug.virtual_time(function()
        return await(ev.first { io = ev.readable(child), timer = sleep(HOUR) })
      end)
      assert.equal("io", winner)
    end)

    it("still finds a deadlock", function()
      assert.equal("deadlock", failure_of(debug.virtual_time, await, ev.promise()).code)
    end)
  end)
end)

describe("reset #unchecked", function()
  helpers.each_mode(function()
    it("returns what was left and the unobserved failures, after the clean-up", function()
      local reports <close> = helpers.collect_reports()
      local cleaned = false
      local task = ev.spawn(function()
        pcall(await, sleep(HOUR))
        ev.shield(await, sleep(2))
        cleaned = true
      end)
      ev.spawn(error, "lost", 0)
      local leftovers, failures = debug.reset()
      assert.equal(task, leftovers[1].promise)
      assert.is_true(cleaned)
      assert.equal(1, #failures)
      assert.equal("lost", failures[1].error)
      assert.same({ {}, {} }, { debug.reset() })
      ev.spawn(error, "next", 0)
      ev.run()
      assert.equal("next", reports[1].err)
    end)

    it("cancels what has been resolved with a pending promise, and leaves that one", function()
      local gate, resolved = ev.promise(), ev.promise()
      resolved:resolve(gate)
      local ended = ev.spawn(sleep, HOUR)
      debug.reset()
      assert.equal("", listing())
      assert.equal("pending", gate:state())
      assert.equal("cancelled", failure_of(resolved).code)
      assert.equal("cancelled", failure_of(ended).code)
    end)

    it("closes tasks that outlast their cancellation", function()
      local shielded = ev.group(function()
        ev.shield(await, ev.promise())
      end)
      local spinning = ev.spawn(function()
        while true do
          coroutine.yield()
        end
      end)
      debug.reset()
      assert.equal("", listing())
      assert.equal("cancelled", failure_of(shielded).code)
      assert.equal("cancelled", failure_of(spinning).code)
    end)

    it("leaves the standard streams open #unix", function()
      local stdout = programs.output [[
        local stdout = require("evloop.stdio").stdout
        ev.await(stdout:write "first ")
        local leftovers = require("evloop.debug").reset { all = true }
        ev.await(stdout:write(tostring(#leftovers)))
      ]]
      assert.equal("first 0", stdout)
    end)

    describe("after keep", function()
      after_each(function()
        debug.reset { all = true }
      end)

      local function types_left(how)
        local types = {}
        for _, leftover in ipairs((debug.reset(how))) do
          types[#types + 1] = leftover.type
        end
        return types
      end

      local function echo(stream)
        for line in stream:lines() do
          await(stream:write(line .. "\n"))
        end
      end

      local function ask(client)
        client:write "ping\n"
        return await(client:read_line())
      end

      it("leaves a server and its connections alone, but not the test's own", function()
        local server = net.listen()
        server:serve(echo)
        local shared = await(net.connect(server:address()))
        debug.keep()
        for _ = 1, 3 do
          local client = await(net.connect(server:address()))
          assert.same({ "ping", "ping" }, { ask(client), ask(shared) })
          local task = ev.spawn(await, ev.promise())
          assert.same({ "tcp", "promise", "task" }, types_left())
          assert.equal("cancelled", failure_of(task).code)
        end
        assert.equal("listener", types_left({ all = true })[1])
        assert.equal("", listing())
      end)

      it("finds a connection that the test accepts from a kept listener", function()
        local server = net.listen()
        local _ = await(net.connect(server:address()))
        debug.keep()
        local _ = await(server:accept())
        assert.same({ "tcp" }, types_left())
      end)

      it("leaves alone the connections that a kept sync.pool opens later", function()
        local server = net.listen()
        server:serve(echo)
        local pool <close> = sync.pool {
          create = function()
            return await(net.connect(server:address()))
          end,
        }
        debug.keep()
        for _ = 1, 2 do
          local lease = await(pool:acquire())
          assert.equal("ping", ask(lease.value))
          lease:release()
          assert.same({}, types_left())
        end
      end)

      it("lets pools, workers and repeating timers go on", function()
        local pool, idle = worker.pool(1), worker.current():create_worker { thread = false }
        local ticks = sync.channel()
        ev.every(1, function()
          await(ticks:send(true))
        end)
        debug.keep()
        for _ = 1, 3 do
          assert.equal(2, await(pool:work(math.abs, -2)))
          assert.equal(2, await(idle:work(math.abs, -2)))
          assert.is_true(await(ticks:receive()))
          assert.same({}, types_left())
        end
      end)
    end)

    it("is refused in a task, and then cancels nothing", function()
      local other = ev.spawn(await, sleep(5))
      assert.matches("cannot reset inside a task", await(ev.spawn(failure_of, debug.reset)))
      await(other)
    end)
  end)
end)
