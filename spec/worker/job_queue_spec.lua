-- What every kind of worker has in common: a queue of jobs, performed one at a time.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local worker = require "evloop.worker"
local await, failure_of, in_task = ev.await, helpers.failure_of, helpers.in_task

local loop = worker.current()

-- The trail is in the state that performs the job.
local function note(word)
  package.loaded.trail = (package.loaded.trail or "") .. word
end

local function take_trail()
  local trail = package.loaded.trail
  package.loaded.trail = nil
  return trail
end

-- Gives the worker a job that stays busy until the function that is also returned is called.
local function occupy(w)
  local begun, gate = worker.channel(1), worker.channel(1)
  local job = w:work(function()
    await(begun:send(true))
    await(gate:receive())
  end)
  await(begun:receive())
  return job, function()
    await(gate:send(true))
  end
end

local kinds = {
  { "the run loop", worker.current },
  { "an idle worker", loop.create_worker, loop, { thread = false } },
  { "a thread's worker", loop.create_worker, loop },
  { "a pool of one", worker.pool, 1 },
}

local function declare(create)
  local function spec(name, body)
    it(
      name,
      in_task(function()
        local w <close> = create()
        body(w)
      end)
    )
  end

  spec("says that an await is missing when a job is used as its result", function(w)
    local job = w:work(table.pack, "row")
    assert.matches("await it first", failure_of(ipairs(job), job, 0))
    assert.equal("row", await(job)[1])
  end)

  spec("has its job awaited by with_timeout", function(w)
    assert.equal("A", ev.with_timeout(60000, w.work, w, string.upper, "a"))
  end)

  spec("makes a job of a function, with its arguments and results", function(w)
    local job = w:work(function(...)
      return select("#", ...), ...
    end, "a", nil)
    assert.is_false(job.recurring)
    assert.same({ 2, "a", n = 3 }, table.pack(await(job)))
  end)

  spec("gives a job that can be awaited and chained as a promise can", function(w)
    assert.same({ 1, 2 }, { w:work(table.unpack, { 1, 2 }):await() })
    assert.equal("AB", await(w:work(string.rep, "ab", 1):next(string.upper)))
    assert.equal("NO", await(w:work(error, "no", 0):catch(string.upper)))
    local finished = false
    local chain = w:work(math.abs, -1):finally(function()
      finished = true
    end)
    assert.equal(1, await(chain))
    assert.is_true(finished)
  end)

  spec("gives each job a coroutine of its own", function(w)
    local function is_new()
      package.loaded.seen = package.loaded.seen or {}
      local seen, running = package.loaded.seen, coroutine.running()
      local new = not seen[running]
      seen[running] = true
      return new
    end
    for _ = 1, 5 do
      assert.is_true(await(w:work(is_new)))
    end
    await(w:work(function()
      package.loaded.seen = nil
    end))
  end)

  spec("keeps functions and arguments apart, in runs and in turns", function(w)
    local jobs, expected = {}, {}
    local functions = {
      function(...)
        return { "first", select("#", ...), ... }
      end,
      function(...)
        return { "second", select("#", ...), ... }
      end,
    }
    local values = { 1, 2.5, true, 300, false, 6, 7, 8, 9, "ten", { 11 } }
    for index = 1, 72 do
      local fn, count = functions[(index < 50 and index // 5 or index) % 2 + 1], index % 12
      jobs[index] = w:work(index % 7 == 0 and worker.job(fn) or fn, table.unpack(values, 1, count))
      expected[index] = fn(table.unpack(values, 1, count))
    end
    assert.same(expected, await(ev.await_all(jobs)))
  end)

  spec("follows a promise that a job returns, and is busy meanwhile", function(w)
    local job = w:work(function()
      return ev.sleep(2):next(function()
        note "a"
        return 1, 2
      end)
    end)
    assert.equal("a", await(w:work(take_trail)))
    assert.same({ 1, 2 }, { await(job) })
  end)

  spec("takes a job from pending through busy to performed", function(w)
    local first, release = occupy(w)
    local second = worker.job(function() end)
    assert.equal(second, w:work(second))
    assert.same({ "busy", "pending" }, { first:state(), second:state() })
    release()
    await(second)
    assert.same({ "performed", "performed" }, { first:state(), second:state() })
    assert.is_false(second:cancel())
    assert.equal("performed", second:state())
  end)

  spec("counts a failed job as performed, and goes on", function(w)
    local job = w:work(error, { code = 7 })
    assert.same({ code = 7 }, failure_of(await, job))
    assert.equal("performed", job:state())
    assert.equal(2, await(w:work(math.abs, -2)))
  end)

  spec("never performs a job that was cancelled while pending", function(w)
    local _, release = occupy(w)
    local plain, made = w:work(note, "x"), w:work(worker.job(note), "y")
    w:work(note, "a")
    for _, job in ipairs { plain, made } do
      assert.is_true(job:cancel())
      assert.equal("cancelled", job:state())
      assert.equal("cancelled", failure_of(await, job).code)
    end
    release()
    assert.equal("a", await(w:work(take_trail)))
  end)

  spec("lets a cancelled busy job clean up before the next", function(w)
    local begun = worker.channel(1)
    local job = w:work(function()
      local _ <close> = setmetatable({}, {
        __close = function()
          note "closed"
        end,
      })
      await(begun:send(true))
      await(ev.sleep(60000))
    end)
    await(begun:receive())
    job:cancel()
    assert.equal("cancelled", job:state())
    assert.equal("closed", await(w:work(take_trail)))
  end)

  spec("puts work at the back, and at_next_step at the front", function(w)
    local _, release = occupy(w)
    w:work(note, "c")
    w:at_next_step(note, "b")
    w:work(note, "d")
    w:at_next_step(note, "a")
    release()
    assert.equal("abcd", await(w:work(take_trail)))
  end)

  spec("performs one job at a time, even if they await", function(w)
    for number = 1, 3 do
      w:work(function()
        note("(" .. number)
        await(ev.sleep(4 - number))
        note ")"
      end)
    end
    assert.equal("(1)(2)(3)", await(w:work(take_trail)))
  end)

  spec("sends a recurring job to the back until it is done", function(w)
    local _, release = occupy(w)
    local rounds = 0
    local job = worker.recurring(function(word)
      note(word)
      rounds = rounds + 1
      return rounds < 3 and worker.CONTINUE or worker.DONE, rounds
    end)
    assert.is_true(job.recurring)
    w:work(job, "r")
    w:work(note, "a")
    release()
    assert.same({ 3 }, { await(job) })
    assert.equal("performed", job:state())
    assert.equal("rarr", await(w:work(take_trail)))
  end)

  spec("takes one function as several recurring jobs", function(w)
    local function count_down(left)
      left[1] = left[1] - 1
      return left[1] > 0 and worker.CONTINUE or worker.DONE, left[2]
    end
    local function plain(...)
      return "done", ...
    end
    local jobs = {}
    for index = 1, 8 do
      local fn = index <= 4 and count_down or plain
      jobs[index] = w:work(worker.recurring(fn), index <= 4 and { 3, index } or index)
    end
    assert.same({ 1, 2, 3, 4, 5, 6, 7, 8 }, await(ev.await_all(jobs)))
  end)

  spec("stops a recurring job that is cancelled", function(w)
    local job = w:work(worker.recurring(function()
      note "r"
      return worker.CONTINUE
    end))
    assert.matches("^r+$", await(w:work(take_trail)))
    job:cancel()
    await(w:work(take_trail))
    assert.is_nil(await(w:work(take_trail)))
    assert.equal("cancelled", job:state())
  end)

  spec("fails a recurring job that returns neither word", function(w)
    assert.matches("CONTINUE or worker.DONE", failure_of(await, w:work(worker.recurring(os.time))))
  end)

  spec("takes NOOP any number of times", function(w)
    for _, method in ipairs { "work", "at_next_step", "asap" } do
      assert.equal(worker.NOOP, w[method](w, worker.NOOP))
    end
    assert.is_false(worker.NOOP:cancel())
    assert.is_false(worker.NOOP.recurring)
    assert.equal("performed", worker.NOOP:state())
    assert.is_nil((await(worker.NOOP)))
  end)

  spec("performs a job once, however often it is given", function(w)
    local job = worker.job(note)
    w:work(job, "a")
    await(w:at_next_step(job))
    w:work(job)
    assert.equal("a", await(w:work(take_trail)))
  end)

  spec("finishes its jobs when it is closed", function(w)
    local slow = w:work(function()
      await(ev.sleep(5))
    end)
    local last = w:work(math.abs, -1)
    await(w:close())
    assert.same({ "performed", "performed" }, { slow:state(), last:state() })
  end)

  spec("cancels its jobs when it is killed", function(w)
    local busy = occupy(w)
    local plain, made = w:work(note, "a"), w:work(worker.job(note), "b")
    await(w:kill())
    for _, job in ipairs { busy, plain, made } do
      assert.equal("cancelled", job:state())
    end
  end)

  spec("refuses jobs after its end, unless it is the run loop", function(w)
    await(w:kill())
    if w == loop then
      assert.equal(1, await(w:work(math.abs, -1)))
    else
      assert.equal("closed", failure_of(w.work, w, print).code)
    end
  end)

  spec("points at the line that gave it something else than a job", function(w)
    for _, method in ipairs { "work", "at_next_step", "asap" } do
      local err = failure_of(function()
        w[method](w, 42)
      end)
      assert.matches("^spec.worker.job_queue_spec.lua:%d+: bad argument #1 to '" .. method, err)
    end
  end)
end

helpers.each_mode(function()
  for _, kind in ipairs(kinds) do
    describe(kind[1], function()
      declare(function()
        return kind[2](table.unpack(kind, 3))
      end)
    end)
  end

  describe("asap", function()
    it(
      "performs at once on the worker's own thread, beside a busy job",
      in_task(function()
        local idler <close> = loop:create_worker { thread = false }
        for _, w in ipairs { loop, idler } do
          local busy, release = occupy(w)
          assert.equal("performed", w:asap(note, "a"):state())
          assert.same({ "a", "busy" }, { take_trail(), busy:state() })
          release()
          await(busy)
        end
      end)
    )

    it(
      "goes to the front from another thread",
      in_task(function()
        local w <close> = loop:create_worker()
        local _, release = occupy(w)
        w:work(note, "b")
        assert.equal("pending", w:asap(note, "a"):state())
        release()
        assert.equal("ab", await(w:work(take_trail)))
      end)
    )

    it("performs at once in a job on a thread, whose other calls join its queue", function()
      local w <close> = loop:create_worker()
      await(w:work(function()
        local own = worker.current()
        own:work(note, "d")
        own:at_next_step(note, "c")
        own:asap(note, "a")
        note "b"
      end))
      assert.equal("abcd", await(w:work(take_trail)))
    end)
  end)
end)
