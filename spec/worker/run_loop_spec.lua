-- The run loop as a worker: jobs by hand, workers on its idle time, and `delegate`.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local system = require "spec.support.system"
local worker = require "evloop.worker"
local await, failure_of, in_task = ev.await, helpers.failure_of, helpers.in_task

local loop = worker.current()

helpers.each_mode(function()
  local function spec(name, body)
    it(name, in_task(body))
  end

  describe("a job", function()
    spec("can be performed by hand, once", function()
      local calls = 0
      local job = worker.job(function()
        calls = calls + 1
        return "result"
      end)
      assert.equal("pending", job:state())
      assert.equal("performed", job:perform():perform():state())
      assert.same({ "result", 1 }, { await(job), calls })
    end)

    spec("is performed a round at a time if it recurs, and not at all if cancelled", function()
      local rounds = 0
      local job = worker.recurring(function()
        rounds = rounds + 1
        return worker.CONTINUE
      end)
      assert.equal("pending", job:perform():perform():state())
      job:cancel()
      assert.same({ "cancelled", 2 }, { job:perform():state(), rounds })
    end)

    spec("is never performed by two workers at once", function()
      local idler <close> = loop:create_worker { thread = false }
      local inside, rounds = false, 0
      local job = worker.recurring(function()
        assert(not inside)
        inside, rounds = true, rounds + 1
        await(ev.sleep(2))
        inside = false
        return rounds < 5 and worker.CONTINUE or worker.DONE
      end)
      idler:work(loop:work(job)):perform()
      await(job)
      assert.equal(5, rounds)
    end)

    spec("does not keep a second worker busy while it waits", function()
      local idler <close> = loop:create_worker { thread = false }
      local gate = ev.promise()
      local job = loop:work(loop:asap(worker.recurring(function()
        await(gate)
        return worker.DONE
      end)))
      await(ev.timeout(idler:work(gate.resolve, gate), 10000))
      await(job)
      assert.equal("performed", job:state())
    end)

    spec("reports a failure of its clean-up once it is cancelled", function()
      local reports <close> = helpers.collect_reports()
      local job = loop:work(function()
        pcall(await, ev.sleep(60000))
        error("in the clean-up", 0)
      end)
      await(ev.sleep(1))
      assert.is_true(job:cancel())
      await(loop:close())
      require("evloop.core").report_unobserved()
      assert.same({ 1, "in the clean-up" }, { #reports, reports[1].err })
    end)

    spec("is collected once it is performed, or dropped between two rounds", function()
      local jobs = setmetatable({}, { __mode = "v" })
      jobs[1] = loop:work(math.abs, 1)
      jobs[2] = worker
        .recurring(function()
          return worker.CONTINUE
        end)
        :perform()
      await(loop:close())
      collectgarbage()
      assert.is_nil(next(jobs))
    end)

    spec("is performed once while finalisers give, perform and cancel jobs", function()
      local idler <close>, jobs, runs = loop:create_worker { thread = false }, {}, {}
      local function count(index)
        runs[index] = (runs[index] or 0) + 1
      end
      local function give()
        local job, index = worker.job(count), #jobs + 1
        jobs[index] = job
        idler:work(loop:at_next_step(job, index, "a", "b"))
      end
      local calls = 0
      system.with_meddling_finalisers(function()
        calls = calls + 1
        local job = jobs[#jobs]
        give()
        local _ = calls % 2 == 0 and jobs[#jobs]:perform()
        -- A busy job ends as "cancelled" although its function has been entered.
        local _ = calls % 3 == 0 and job and job:state() ~= "busy" and job:cancel()
      end, function()
        while calls < 25 do
          give()
          pcall(await, jobs[#jobs])
          local _ = ("x"):rep(50000)
        end
      end)
      await(ev.await_all_settled(jobs))
      for index, job in ipairs(jobs) do
        assert.equal(job:state() == "performed" and 1 or nil, runs[index])
      end
    end)

    spec("stays with the thread that it is given to", function()
      local first <close>, second = loop:create_worker(), loop:create_worker()
      local calls = worker.channel(4)
      local job = first:work(worker.job(function()
        await(calls:send(tostring(_G)))
      end))
      loop:work(second:work(job:perform()))
      await(ev.await_all { job, second:close(), loop:close() })
      calls:close()
      assert.equal(await(first:work(tostring, _G)), await(calls:receive()))
      assert.is_nil((await(calls:receive())))
    end)

    spec("can be given again after its arguments were refused", function()
      local w <close> = loop:create_worker()
      local job = worker.job(type)
      assert.matches("file handle", failure_of(w.work, w, job, io.stdout))
      assert.equal("number", await(w:work(job, 1)))
    end)
  end)

  describe("a worker on idle time", function()
    local function assert_waits_for_idleness(w)
      local job = w:work(math.abs, -1)
      for _ = 1, 200 do
        coroutine.yield()
        await(loop:work(math.abs, 0))
      end
      assert.equal("pending", job:state())
      assert.equal(1, await(job))
    end

    spec("makes no progress while the loop has work", function()
      local w <close> = loop:create_worker { thread = false }
      assert_waits_for_idleness(w)
    end)

    spec("is what a build without threads makes of every worker #no_threads", function()
      local w <close> = loop:create_worker()
      local pool <close> = worker.pool(2)
      assert_waits_for_idleness(w)
      assert_waits_for_idleness(pool)
    end)

    spec("shares the caller's state, and runs init first", function()
      local trail = {}
      local w <close> = loop:create_worker {
        thread = false,
        init = function()
          trail[1] = "init"
        end,
      }
      await(w:work(table.insert, trail, io.stdout))
      assert.same({ "init", io.stdout }, trail)
    end)

    spec("takes turns with its like, and lets timers fire", function()
      local rounds, jobs = { 0, 0 }, {}
      for index = 1, 2 do
        jobs[index] = loop:create_worker({ thread = false }):work(worker.recurring(function()
          rounds[index] = rounds[index] + 1
          return worker.CONTINUE
        end))
      end
      repeat
        await(ev.sleep(2))
      until rounds[1] + rounds[2] > 20
      jobs[1]:cancel()
      jobs[2]:cancel()
      assert.is_true(math.abs(rounds[1] - rounds[2]) <= 2)
    end)
  end)

  describe("a job in this state", function()
    for _, method in ipairs { "work", "at_next_step", "asap" } do
      spec("starts with the context of the code that gave it with " .. method, function()
        local idler <close> = loop:create_worker { thread = false }
        for _, w in ipairs { loop, idler } do
          local variable, jobs, seen = ev.context "default", {}, {}
          local function swap(name)
            seen[name] = (seen[name] or "") .. variable:get()
            variable:set "a job's"
            return #seen[name] < 2 and worker.CONTINUE or worker.DONE
          end
          jobs[1] = w[method](w, swap, "unset")
          variable:set "a"
          jobs[2] = w[method](w, worker.recurring(swap), "recurring")
          variable:set "b"
          jobs[3] = w[method](w, swap, "plain")
          variable:set "c"
          await(ev.await_all(jobs))
          assert.same({ unset = "default", recurring = "aa", plain = "b" }, seen)
          assert.equal("c", variable:get())
        end
      end)
    end
  end)

  for name, settings in pairs { ["a thread"] = {}, ["idle time"] = { thread = false } } do
    describe("delegate, with a worker on " .. name, function()
      local function delegating(title, body)
        spec(title, function()
          local w <close> = loop:create_worker(settings)
          body(w)
        end)
      end

      local function pause(ms)
        await(ev.sleep(ms))
      end

      delegating("gives a value, uncopied, after the earlier jobs and no later ones", function(w)
        local earlier, promise = w:work(pause, 5), loop:delegate(io.stdout, w)
        local later = w:work(pause, 60000)
        assert.equal(io.stdout, await(promise))
        assert.equal("performed", earlier:state())
        assert.is_true(later:cancel())
      end)

      delegating("calls a function on the loop", function(w)
        local job = w:work(worker.job(pause), 5)
        local promise = loop:delegate(function()
          return job:state(), worker.current() == loop
        end, w)
        assert.same({ "performed", true }, { await(promise) })
      end)

      delegating("rejects with the first unobserved failure, and reports the rest", function(w)
        local reports <close> = helpers.collect_reports()
        w:work(error, "first", 0)
        w:work(worker.job(error), "second", 0)
        assert.equal("first", failure_of(loop:delegate(true, w)))
        assert.is_true(await(loop:delegate(true, w)))
        assert.same({ 1, "second" }, { #reports, reports[1].err })
      end)

      delegating("passes over failures that were observed, and cancelled jobs", function(w)
        local failing = w:work(error, "seen")
        w:work(pause, 60000):cancel()
        local promise = loop:delegate(true, w)
        assert.matches("seen", failure_of(await, failing))
        assert.is_true(await(promise))
      end)

      delegating("rejects every call that waits for a failed job, and no earlier one", function(w)
        w:work(pause, 5)
        local calls = { loop:delegate("early", w) }
        w:work(error, "failed", 0)
        calls[2] = loop:delegate(true, w)
        w:work(pause, 5)
        calls[3] = loop:delegate(true, w)
        local outcomes = await(ev.await_all_settled(calls))
        assert.same(
          { "early", "failed", "failed" },
          { outcomes[1].value, outcomes[2].value, outcomes[3].value }
        )
      end)

      delegating("loses no failure when a call is cancelled", function(w)
        local reports <close> = helpers.collect_reports()
        for _, has_successor in ipairs { true, false } do
          local failing, slow = w:work(error, "failed", 0), w:work(pause, 60000)
          local cancelled = loop:delegate(true, w)
          local successor = has_successor and loop:delegate(true, w)
          repeat
            pause(2)
          until failing:state() == "performed"
          pause(2)
          cancelled:cancel()
          slow:cancel()
          if successor then
            assert.equal("failed", failure_of(successor))
            assert.equal(0, #reports)
          end
        end
        await(w:close())
        pause(1)
        require("evloop.core").report_unobserved()
        assert.same({ 1, "failed" }, { #reports, reports[1].err })
      end)

      delegating("takes memory in proportion to the jobs and calls", function(w)
        local function memory_for(count)
          local calls = {}
          collectgarbage()
          local before, slow = collectgarbage "count", w:work(pause, 60000)
          for i = 1, count do
            w:work(math.abs, i)
            calls[i] = loop:delegate(i, w)
          end
          collectgarbage()
          local used = collectgarbage "count" - before
          slow:cancel()
          assert.equal(count, await(ev.await_all(calls))[count])
          return used
        end
        assert.is_true(memory_for(40) * 25 > memory_for(400))
      end)

      delegating("keeps the order of a finaliser's calls, which return their jobs", function(w)
        local jobs, delegated, refused
        setmetatable({}, {
          __gc = function()
            jobs = { w:work(pause, 5), w:at_next_step(math.abs, -2), w:asap(math.abs, -3) }
            jobs[4] = worker.job(os.time):perform()
            delegated = loop:delegate(function()
              return jobs[1]:state()
            end, w)
            w:close()
            refused = w:work(print)
          end,
        })
        collectgarbage()
        assert.equal("closed", failure_of(await, refused).code)
        assert.equal("performed", await(delegated))
        assert.same({ 2, 3, "performed" }, { await(jobs[2]), await(jobs[3]), jobs[4]:state() })
      end)

      delegating("leaves the jobs alone if it is cancelled", function(w)
        local job = w:work(pause, 5)
        loop:delegate(true, w):cancel()
        await(job)
        assert.equal("performed", job:state())
      end)
    end)
  end
end)

describe("misuse of evloop.worker", function()
  for problem, misuse in pairs {
    ["'job' %(function expected"] = function()
      worker.job(1)
    end,
    ["'recurring' %(function expected"] = function()
      worker.recurring()
    end,
    ["from 1 to 1024"] = function()
      worker.pool(0)
    end,
    ["whole number"] = function()
      worker.pool(1.5)
    end,
    ["unknown option 'threads'"] = function()
      loop:create_worker { threads = 2 }
    end,
    ["with a colon"] = function()
      loop.create_worker { thread = false }
    end,
    ["worker expected"] = function()
      loop:delegate(1, {})
    end,
    ["upvalue 'file'"] = function()
      local file = io.stdout
      loop:create_worker {
        init = function()
          return file
        end,
      }
    end,
  } do
    it("points at the caller's line: " .. problem, function()
      assert.matches("^spec.worker.run_loop_spec.lua:%d+: .*" .. problem, failure_of(misuse))
    end)
  end
end)

describe("jobs that are left in this state's queues", function()
  it("are cancelled by debug.reset", function()
    local idler = loop:create_worker { thread = false }
    local jobs = { loop:work(error), loop:work(error), idler:work(error), idler:work(error) }
    require("evloop.debug").reset()
    for _, job in ipairs(jobs) do
      assert.equal("cancelled", job:state())
    end
    assert.is_false((ev.step()))
    assert.equal(1, await(idler:work(math.abs, -1)))
  end)

  it("are missed aloud when the state closes", function()
    local status, stdout, stderr = helpers.run_lua 'require("evloop.worker").current():work(print)'
    assert.same({ 0, "" }, { status, stdout })
    assert.matches("cut short", stderr)
  end)
end)

describe("delegate", function()
  it("passes over the failures of workers that have been collected", function()
    local _ <close> = helpers.collect_reports()
    local function fail_and_close()
      local w = loop:create_worker()
      local job = w:work(error, "of another", 0)
      ev.await(w:close())
      return job
    end
    local failed = {}
    for round = 1, 20 do
      failed[round] = fail_and_close()
      collectgarbage()
      local w <close> = loop:create_worker()
      assert.is_true(ev.await(loop:delegate(true, w)))
    end
    for _, job in ipairs(failed) do
      assert.equal("of another", failure_of(ev.await, job))
    end
  end)

  it("passes over a failure that a handler on the job has caught", function()
    local w <close> = loop:create_worker()
    local caught = w:work(error, "caught", 0):catch(tostring)
    assert.equal("done", ev.await(loop:delegate("done", w)))
    assert.equal("caught", ev.await(caught))
  end)
end)
