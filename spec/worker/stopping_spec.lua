-- Killing workers and cancelling their jobs, whatever those are doing.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sys = require "sys"
local system = require "spec.support.system"
local worker = require "evloop.worker"

local await, failure_of, loop = ev.await, helpers.failure_of, worker.current()

-- ThreadSanitizer delivers signals only in calls such as reading the clock.
local needs_calls = os.getenv "EVLOOP_SANITIZE" == "thread"

local function spin()
  while true do
    local _ = needs_calls and sys.now()
  end
end

local function on_close(fn)
  return setmetatable({}, { __close = fn })
end

--- Has `w` call `body` under a <close> handler. Returns the job once it runs, and a channel on
--- which the handler says "cleaned".
local function start(w, body, ...)
  local news = worker.channel()
  local job = w:work(function(...)
    local _ <close> = on_close(function()
      news:send "cleaned"
    end)
    news:send "started"
    body(...)
  end, ...)
  assert.equal("started", await(news:receive()))
  return job, news
end

local soon = helpers.soon

local WAITS = {
  ["waits"] = function()
    await(ev.sleep(600000))
  end,
  ["waits inside a shield"] = function()
    ev.shield(await, ev.sleep(600000))
  end,
}

local SPINS = {
  ["spins"] = spin,
  ["spins inside pcall"] = function()
    while true do
      pcall(spin)
    end
  end,
  ["spins once it has caught its cancellation"] = function()
    pcall(await, ev.sleep(600000))
    spin()
  end,
  ["spins in a generator"] = function()
    coroutine.wrap(spin)()
  end,
  ["spins in one generator after another"] = function()
    while true do
      coroutine.resume(coroutine.create(spin))
    end
  end,
  ["spins under a C function"] = function()
    table.sort({ 1, 2 }, spin)
  end,
  ["spins inside pcall under a C function"] = function()
    pcall(table.sort, { 1, 2 }, function()
      while true do
        pcall(spin)
      end
    end)
    spin()
  end,
  ["awaits a task that spins"] = function()
    await(ev.spawn(spin))
  end,
  ["keeps spawning tasks that spin"] = function()
    await(ev.sleep(0))
    while true do
      ev.spawn(spin)
    end
  end,
}

describe("stopping a job", function()
  helpers.each_mode(function()
    for needs, bodies in pairs { [""] = WAITS, [" #threads"] = SPINS } do
      for name, body in pairs(bodies) do
        it("kill ends one that " .. name .. ", and runs its handlers" .. needs, function()
          local w = loop:create_worker()
          local job, news = start(w, body)
          local queued = w:work(error, "never performed")
          soon(w:kill())
          assert.same({ "cancelled", "cancelled" }, { job:state(), queued:state() })
          assert.equal("cleaned", soon(news:receive()))
        end)

        it("cancel ends one that " .. name .. ", and keeps the worker's state" .. needs, function()
          local w <close> = loop:create_worker()
          w:work(function()
            rawset(_G, "kept", true)
          end)
          local job, news = start(w, body)
          assert.is_true(job:cancel())
          assert.equal("cleaned", soon(news:receive()))
          local kept, hook = soon(w:work(function()
            return rawget(_G, "kept"), (debug.gethook())
          end))
          assert.is_true(kept)
          assert.is_nil(hook)
        end)
      end
    end

    it("lets a handler work for a while, and await", function()
      local w <close>, news = loop:create_worker(), worker.channel()
      local job = start(w, function()
        local _ <close> = on_close(function()
          sys.sleep(25)
          ev.shield(await, ev.sleep(1))
          news:send "finished"
        end)
        await(ev.sleep(600000))
      end)
      await(ev.sleep(20))
      job:cancel()
      assert.equal("finished", soon(news:receive()))
    end)

    for state, body in pairs { waits = WAITS.waits, ["spins #threads"] = spin } do
      for _, ending in ipairs { "cancel", "kill" } do
        it(ending .. " lets a slow handler compute and await, in a job that " .. state, function()
          local pool <close>, news = worker.pool(1), worker.channel()
          local job = pool:work(function()
            local _ <close> = on_close(function()
              local finish = sys.now() + 600
              repeat
              until sys.now() >= finish
              ev.shield(await, ev.sleep(400))
              news:send "finished"
            end)
            news:send "started"
            body()
          end)
          await(news:receive())
          local _ = ending == "kill" and soon(pool:kill()) or job:cancel()
          assert.equal("finished", soon(news:receive()))
        end)
      end
    end

    it("never harms the next job", function()
      local w <close> = loop:create_worker()
      for round = 1, 200 do
        local doomed = w:work(function()
          await(ev.sleep(0))
        end)
        local job = w:work(function(value)
          await(ev.sleep(0))
          return value
        end, round)
        sys.sleep(round % 5 * 0.02)
        doomed:cancel()
        assert.equal(round, await(job))
      end
    end)

    it("a time-out stops one that spins #threads", function()
      local w <close> = loop:create_worker()
      assert.equal("timeout", failure_of(ev.timeout(w:work(spin), 20)).code)
      assert.equal(3, soon(w:work(math.abs, -3)))
    end)

    it("a handler that spins is stopped in turn #threads", function()
      local w <close> = loop:create_worker()
      local job, news = start(w, function()
        ev.on_error(function() end)
        local _ <close> = on_close(spin)
        spin()
      end)
      job:cancel()
      assert.equal("cleaned", soon(news:receive()))
    end)

    it("kill stops an init that spins #threads", function()
      local news = worker.channel()
      local w = loop:create_worker {
        init = function()
          news:send(sys.thread_id())
          spin()
        end,
      }
      local thread = await(news:receive())
      soon(w:kill())
      system.eventually(function()
        return not sys.thread_exists(thread)
      end)
    end)

    describe("that is stuck in a C call #threads #unix", function()
      local fifo, thread

      before_each(function()
        fifo = os.tmpname()
        os.remove(fifo)
        assert(os.execute("mkfifo " .. fifo))
      end)

      local function stick(w)
        local path, threads = fifo, worker.channel()
        local job = w:work(function()
          threads:send(sys.thread_id())
          assert(io.open(path)):close()
        end)
        thread = await(threads:receive())
        await(ev.sleep(50))
        return job
      end

      local function release()
        local _ <close> = assert(io.open(fifo, "r+"))
        system.eventually(function()
          return not sys.thread_exists(thread)
        end)
      end

      after_each(function()
        os.remove(fifo)
      end)

      it("does not block kill, and its thread ends when the call does", function()
        local w = loop:create_worker()
        local job = stick(w)
        soon(w:kill())
        assert.equal("cancelled", job:state())
        assert.is_true(sys.thread_exists(thread))
        release()
      end)

      it("does not block a kill that comes long after its cancellation", function()
        local w = loop:create_worker()
        stick(w):cancel()
        await(ev.sleep(600))
        soon(w:kill())
        assert.is_true(sys.thread_exists(thread))
        release()
      end)

      it("is replaced in a pool, and the recurring jobs of its thread fail", function()
        local pool <close>, gate, news = worker.pool(2), worker.channel(), worker.channel()
        local function wait()
          news:send(sys.thread_id())
          await(gate:receive())
        end
        pool:work(wait)
        local other = await(news:receive())
        local recurring = pool:work(worker.recurring(function()
          await(ev.sleep(1))
          return worker.CONTINUE
        end))
        stick(pool):cancel()
        assert.equal("closed", failure_of(ev.timeout(recurring, 20000)).code)
        pool:work(wait)
        local replacement = soon(news:receive())
        assert.is_true(replacement ~= other and replacement ~= thread)
        gate:close()
        release()
      end)
    end)
  end)
end)
