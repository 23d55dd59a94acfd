-- What jobs on threads can do, and how workers start, idle and end.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sys = require "sys"
local system = require "spec.support.system"
local worker = require "evloop.worker"

local await, failure_of, loop = ev.await, helpers.failure_of, worker.current()

describe("a job in a worker's own state", function()
  helpers.each_mode(function()
    it("can await, spawn and use files", function()
      local w <close>, path = loop:create_worker(), os.tmpname()
      local text = await(w:work(function()
        local fs = require "evloop.fs"
        await(ev.spawn(function()
          await(ev.sleep(1))
          await(fs.write_file(path, "text"))
        end))
        return await(fs.read_file(path))
      end))
      os.remove(path)
      assert.equal("text", text)
    end)

    it("can talk to its caller over TCP", function()
      local w <close> = loop:create_worker()
      local listener <close> = net.listen()
      local job = w:work(function(host, port)
        local stream <close> = await(net.connect(host, port))
        stream:write "ping\n"
        return await(stream:read_line())
      end, listener:address())
      local stream <close> = await(listener:accept())
      stream:write(await(stream:read_line()):upper() .. "\n")
      assert.equal("PING", await(job))
    end)

    it("can require from the caller's paths and preloaded modules", function()
      local path, paths = os.tmpname(), package.path
      assert(assert(io.open(path, "w")):write "return 'from a file'"):close()
      package.path = paths .. ";" .. path:sub(1, -2) .. "?"
      package.preload.preloaded = function()
        return "from a loader"
      end
      local w <close> = loop:create_worker()
      package.path, package.preload.preloaded = paths, nil
      local results = await(w:work(function()
        return { require "preloaded", (require(path:sub(-1))), type(require("sys").now()) }
      end))
      os.remove(path)
      assert.same({ "from a loader", "from a file", "number" }, results)
    end)

    it("can have workers of its own", function()
      local w <close> = loop:create_worker()
      local job = w:work(function()
        local inner <close> = worker.current():create_worker()
        return await(inner:work(math.abs, -4))
      end)
      assert.equal(4, await(job))
    end)

    it("fails with its value and the worker's traceback", function()
      local w <close> = loop:create_worker()
      local reports <close> = helpers.collect_reports()
      local job = w:work(function()
        local function culprit()
          await(ev.sleep(1))
          error { reason = { 42 } }
        end
        culprit()
      end)
      ev.run()
      assert.equal("performed", job:state())
      assert.same({ reason = { 42 } }, reports[1].err)
      assert.matches("on a worker, .*culprit", reports[1].traceback)
    end)

    it("fails with the reason if its error or result cannot be copied", function()
      local w <close> = loop:create_worker()
      local raises = w:work(function()
        error { file = io.tmpfile() }
      end)
      assert.matches("cannot copy the error", tostring(failure_of(await, raises)))
      assert.matches("cannot copy result 1", tostring(failure_of(await, w:work(io.tmpfile))))
    end)

    it("does not pass a change of its _ENV on to the next", function()
      local w <close> = loop:create_worker()
      local fn = load "return function() local found = type ~= nil; _ENV = {}; return found end"()
      for _ = 1, 4 do
        assert.is_true(await(w:work(fn)))
      end
    end)

    it("fails with the reason if it deadlocks as a job that the worker gave itself", function()
      local w <close> = loop:create_worker()
      await(w:work(function()
        rawset(_G, "outcome", worker.current():work(await, ev.promise()):catch(tostring))
      end))
      assert.matches(
        "deadlock",
        await(w:work(function()
          return rawget(_G, "outcome")
        end))
      )
    end)

    it("fails if it deadlocks, and the worker goes on", function()
      local w <close> = loop:create_worker()
      local job = w:work(function()
        await(ev.promise())
      end)
      assert.equal("deadlock", failure_of(await, job).code)
      assert.equal(1, await(w:work(math.abs, -1)))
    end)
  end)
end)

describe("a worker", function()
  helpers.each_mode(function()
    it("fails every job with the error of its init", function()
      local w <close> = loop:create_worker {
        init = function()
          await(ev.sleep(1))
          error { code = "no database" }
        end,
      }
      for _ = 1, 3 do
        assert.same({ code = "no database" }, failure_of(await, w:work(print)))
      end
    end)

    it("has random numbers of its own", function()
      local seen = {}
      for _ = 1, 10 do
        local w <close> = loop:create_worker()
        local number = await(w:work(math.random, 0))
        assert.is_nil(seen[number])
        seen[number] = true
      end
    end)

    it("fails its jobs if it cannot load evloop", function()
      local paths = package.path
      package.path = "none"
      local w <close> = loop:create_worker()
      package.path = paths
      for _ = 1, 2 do
        local err = failure_of(await, w:work(print))
        assert.equal("closed", err.code)
        assert.matches("could not start: .*not found", tostring(err))
      end
    end)

    it("has settled every job when it has closed", function()
      for _ = 1, 10 do
        local pool, jobs = worker.pool(3), {}
        for index = 1, 6 do
          jobs[index] = pool:work(math.abs, index)
        end
        pool:close()
        sys.sleep(10)
        local states = await(pool:close():next(function()
          return jobs[1]:state() .. " " .. jobs[6]:state()
        end))
        assert.equal("performed performed", states)
        assert.equal("closed", failure_of(pool.work, pool, print).code)
      end
    end)

    it("finishes its queue and ends once it is collected", function()
      local news = worker.channel()
      local job = loop:create_worker():work(function()
        local function farewell()
          news:send "ended"
        end
        local _ = ev.spawn(function()
          local _ <close> = setmetatable({}, { __close = farewell })
          await(ev.sleep(600000))
        end):unref()
        await(ev.sleep(5))
        return "finished"
      end)
      collectgarbage()
      assert.equal("finished", await(job))
      local ended = news:receive():next(tostring)
      system.eventually(function()
        collectgarbage()
        return ended:state() ~= "pending"
      end)
      assert.equal("ended", await(ended))
    end)

    it("settles every job while finalisers submit, cancel and kill", function()
      local w, jobs, calls = worker.pool(2), {}, 0
      local function submit()
        local ok, job = pcall(w.work, w, string.rep, "x", 2000)
        jobs[#jobs + 1] = ok and job or nil
      end
      system.with_meddling_finalisers(function()
        calls = calls + 1
        submit()
        local _ = jobs[1] and jobs[calls * 7 % #jobs + 1]:cancel()
        local _ = calls == 20 and w:kill()
      end, function()
        while calls < 25 do
          submit()
          pcall(await, jobs[#jobs])
          local _ = ("x"):rep(50000)
        end
      end)
      await(w:close())
      for _, job in ipairs(jobs) do
        -- A job fails as "closed" if the kill came between a finaliser's call and the giving.
        local ok, result = pcall(await, job)
        assert.is_true(
          ok and #result == 2000 or result.code == "cancelled" or result.code == "closed"
        )
        assert.is_true(job:state() == "performed" or job:state() == "cancelled")
      end
    end)

    it("does not wake while it is idle #threads #unix", function()
      local w <close> = loop:create_worker()
      failure_of(ev.timeout(w:work(ev.sleep, 600000), 20))
      local thread = await(w:work(sys.thread_id))
      system.eventually(function()
        return system.state_of(thread) == "S"
      end)
      await(ev.sleep(50))
      local switches = sys.context_switches(thread)
      await(ev.sleep(150))
      assert.same({ switches, "S" }, { sys.context_switches(thread), system.state_of(thread) })
    end)

    it(
      "uses no CPU in an idle pool, nor in its owner, nor while a job waits #threads #unix",
      function()
        local pool <close>, gate, news = worker.pool(3), worker.channel(), worker.channel()
        local function wait()
          news:send(sys.thread_id())
          await(gate:receive())
        end
        local threads = {}
        for index = 1, 3 do
          pool:work(wait)
          threads[index] = await(news:receive())
        end
        gate:send(true)
        gate:send(true)
        for number = 1, 1000 do
          pool:work(math.abs, number)
        end
        await(pool:work(math.abs, 0))
        local function activity()
          local found = {}
          for index, thread in ipairs(threads) do
            found[index] = system.state_of(thread) .. sys.context_switches(thread)
          end
          return table.concat(found, " ")
        end
        system.eventually(function()
          return activity():find "^S%d+ S%d+ S%d+$"
        end)
        await(ev.sleep(50))
        local before, own = activity(), sys.context_switches(sys.thread_id())
        await(ev.sleep(300))
        assert.equal(before, activity())
        assert.is_true(sys.context_switches(sys.thread_id()) - own < 20)
        gate:close()
      end
    )

    it("wakes for a job that comes just as it falls asleep #threads", function()
      for size = 1, 3 do
        local pool <close> = worker.pool(size)
        for round = 1, 300 do
          local resume_at = sys.now() + round % 100 / 1000
          repeat
          until sys.now() >= resume_at
          assert.equal(round, await(ev.timeout(pool:work(math.abs, round), 20000)))
        end
      end
    end)

    it("performs a job that a finaliser gives it just as it falls asleep #threads", function()
      local news = worker.channel()
      local function tell(word)
        _G.NEWS:send(word)
      end
      local function give_at_allocation(left)
        _G.NEWS = news
        collectgarbage("incremental", 1, 1000, 30) -- a whole collection at every allocation
        collectgarbage()
        local metatable = {}
        function metatable.__gc()
          left = left - 1
          if left > 0 then
            setmetatable({}, metatable)
          else
            tell "given"
            worker.current():work(tell, "performed")
          end
        end
        setmetatable({}, metatable)
      end
      for allocation = 1, 5 do
        local w <close> = loop:create_worker()
        await(w:work(give_at_allocation, allocation))
        local given = news:receive()
        while not pcall(await, ev.timeout(given, 20)) do
          await(w:work(collectgarbage))
        end
        assert.equal("performed", await(ev.timeout(news:receive(), 20000)))
      end
    end)

    it("does not wait for a thread that a task holds up, while another is idle #threads", function()
      local pool <close> = worker.pool(2)
      local news, gate = worker.channel(), worker.channel()
      local function hold_up()
        ev.spawn(function()
          await(ev.sleep(20))
          news:send "held up"
          repeat
            sys.sleep(1)
            local receive = gate:receive()
          until receive:state() == "fulfilled" or not receive:cancel()
          news:send "free"
        end)
      end
      for _ = 1, 4 do
        await(pool:work(hold_up))
        assert.equal("held up", await(news:receive()))
        await(ev.sleep(20))
        local ok, result = pcall(await, ev.timeout(pool:work(math.abs, -1), 20000))
        await(gate:send(true))
        assert.equal("free", await(news:receive()))
        assert.same({ true, 1 }, { ok, result })
      end
    end)

    it("has as many jobs under way as threads, however they arrive #threads", function()
      local pool <close> = worker.pool(4)
      for round = 1, 50 do
        local arrived, gate = worker.channel(), worker.channel()
        for index = 1, 4 do
          pool[(round + index) % 3 == 0 and "at_next_step" or "work"](pool, function()
            arrived:send(true)
            await(gate:receive())
          end)
        end
        for _ = 1, 4 do
          await(ev.timeout(arrived:receive(), 20000))
        end
        gate:close()
        sys.sleep(round % 3 * 0.03)
      end
    end)

    it("fails the job whose thread it lost, and replaces the thread #threads #unix", function()
      local pool <close> = worker.pool(2)
      local lost = { pool:work(sys.end_thread), pool:work(sys.end_thread) }
      local later = pool:work(math.abs, -1)
      for _, outcome in
        ipairs(await(ev.map(lost, function(job)
          return failure_of(await, job)
        end)))
      do
        assert.matches("lost", tostring(outcome))
      end
      assert.equal(1, await(later))
      local meeting = worker.channel()
      local receiver = pool:work(function()
        return await(meeting:receive())
      end)
      pool:work(function()
        meeting:send "both run"
      end)
      assert.equal("both run", await(receiver))
    end)

    it("fails its jobs if init ends every thread #threads #unix", function()
      local w <close> = loop:create_worker { init = sys.end_thread }
      assert.matches(
        "could not start: its thread ended",
        tostring(failure_of(await, w:work(print)))
      )
    end)
  end)
end)
