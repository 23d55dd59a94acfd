local busy = require "spec.support.busy"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local sys = require "sys"

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn

local function loop_thread_id()
  return await(spawn(busy.reach_loop_thread))
end

-- A joined thread stays listed for a moment.
local function wait_until_gone(thread)
  busy.wait(function()
    return not sys.thread_exists(thread)
  end)
end

local function nest_c_calls(depth, fn)
  if depth == 0 then
    return fn()
  end
  return select(2, assert(pcall(nest_c_calls, depth - 1, fn)))
end

describe("the loop thread", function()
  after_each(ev.event_loop_stop)

  it("is not running at first, and can be stopped all the same", function()
    assert.is_false(ev.event_loop_running())
    assert.is_true(ev.event_loop_stop())
  end)

  it("does not start in a build that cannot have one #no_loop_thread", function()
    assert.is_false(ev.event_loop_start())
    assert.is_false(ev.event_loop_running())
  end)
end)

describe("the loop thread #loop_thread", function()
  after_each(ev.event_loop_stop)

  it("starts once, and stops any number of times", function()
    assert.is_true(ev.event_loop_start())
    assert.is_false(ev.event_loop_start())
    assert.is_true(ev.event_loop_running())
    assert.is_true(ev.event_loop_stop())
    assert.is_true(ev.event_loop_stop())
    assert.is_false(ev.event_loop_running())
  end)

  it("refuses options that are not a table", function()
    assert.matches("table", helpers.failure_of(ev.event_loop_start, "fast"))
    assert.is_false(ev.event_loop_running())
  end)

  it("is a thread that resumes tasks, and is gone once stopped", function()
    busy.start()
    local thread = loop_thread_id()
    assert.is_true(sys.thread_exists(thread))
    ev.event_loop_stop()
    wait_until_gone(thread)
  end)

  it("takes over work that was pending before it started", function()
    local ticker <close> = busy.ticker()
    busy.start()
    ticker:spin(3)
    assert.is_true(ticker.count >= 3)
  end)

  it("leaves pending work to go on cooperatively", function()
    busy.start()
    local stopped = ev.promise()
    local timer = sleep(10)
    local task = spawn(function()
      await(stopped)
      await(timer)
      return sys.thread_id()
    end)
    ev.event_loop_stop()
    stopped:resolve()
    busy.work(20)
    assert.equal("pending", task:state())
    assert.equal(sys.thread_id(), await(task))
  end)

  it("notices a timer that is earlier than the one it sleeps for", function()
    busy.start()
    local distant = spawn(await, sleep(60000))
    sys.sleep(10)
    local began = ev.now()
    await(sleep(1))
    assert.is_true(ev.now() - began < 10000)
    distant:cancel()
    assert.equal("cancelled", helpers.failure_of(distant).code)
  end)

  it("can be started and stopped many times under a working task", function()
    local ticker <close> = busy.ticker()
    local descriptors
    for round = 1, 100 do
      assert.is_true(busy.start())
      if round % 4 == 0 then
        ticker:spin()
      end
      ev.event_loop_stop()
      descriptors = descriptors or sys.descriptor_count()
    end
    assert.equal(descriptors, sys.descriptor_count())
  end)

  it("makes no wake-ups while idle, or while its one timer is far off", function()
    local function wake_ups(thread)
      sys.sleep(20)
      local before = sys.context_switches(thread)
      assert.equal(0, sys.sleep(250))
      return sys.context_switches(thread) - before
    end
    busy.start()
    local thread = loop_thread_id()
    assert.is_true(wake_ups(thread) <= 1)
    local distant = spawn(await, sleep(60000))
    assert.is_true(wake_ups(thread) <= 1)
    distant:cancel()
    assert.equal("cancelled", helpers.failure_of(distant).code)
  end)

  describe("from a task", function()
    it("can be started while main code awaits", function()
      local thread = await(spawn(function()
        await(sleep(1))
        assert.is_true(busy.start())
        return busy.reach_loop_thread()
      end))
      assert.not_equal(sys.thread_id(), thread)
      assert.is_true(ev.event_loop_running())
    end)

    it("can be stopped on itself while main code awaits", function()
      busy.start()
      local thread = loop_thread_id()
      local stopped, resumed_on = await(busy.on_loop_thread(function()
        local result = ev.event_loop_stop()
        await(sleep(5))
        return result, sys.thread_id()
      end))
      assert.is_true(stopped)
      assert.equal(sys.thread_id(), resumed_on)
      assert.is_false(ev.event_loop_running())
      wait_until_gone(thread)
    end)

    it("can be stopped on itself while main code is busy, and started again", function()
      busy.start()
      busy.on_loop_thread(ev.event_loop_stop)
      busy.wait(function()
        return not ev.event_loop_running()
      end)
      assert.is_true(busy.start())
      assert.not_equal(sys.thread_id(), loop_thread_id())
    end)

    it("can be stopped on the main thread", function()
      busy.start()
      local thread = loop_thread_id()
      assert.is_true(await(spawn(ev.event_loop_stop)))
      await(sleep(1))
      assert.is_false(ev.event_loop_running())
      wait_until_gone(thread)
    end)

    it("can be stopped and started again in one turn", function()
      busy.start()
      assert.is_true(await(busy.on_loop_thread(function()
        ev.event_loop_stop()
        return busy.start()
      end)))
      assert.is_true(ev.event_loop_running())
      assert.not_equal(sys.thread_id(), loop_thread_id())
    end)

    it("takes the new options when it is started again in one turn", function()
      busy.start()
      await(busy.on_loop_thread(function()
        ev.event_loop_stop()
        ev.event_loop_start { interrupt = false }
      end))
      local ticker <close> = busy.ticker()
      assert.equal(0, ticker:during(busy.work, 20))
    end)
  end)

  describe("as a place to run Lua", function()
    before_each(function()
      busy.start()
    end)

    it("blocks no more signals than the main thread, so that child processes get them", function()
      assert.same(sys.blocked_signals(), await(busy.on_loop_thread(sys.blocked_signals)))
    end)

    it("has stack enough for Lua to detect a runaway recursion in C", function()
      local function recurse()
        return (string.gsub("x", "x", recurse))
      end
      assert.matches("stack overflow", helpers.failure_of(busy.on_loop_thread(recurse)))
    end)

    it("keeps a task's error away from the pcall that main code is in", function()
      local task = busy.on_loop_thread(function()
        error("from the task", 0)
      end)
      assert.is_true(pcall(busy.wait, function()
        return task:state() == "rejected"
      end))
      assert.equal("from the task", helpers.failure_of(task))
    end)

    it("keeps running out of memory away from main code #hosts", function()
      local output =
        programs.host_output("starved_thread", "spec/stress/scenarios/starved_loop_thread.lua")
      assert.matches("main code went on\n", output)
    end)
  end)
end)

describe("a resumed task", function()
  helpers.each_mode(function()
    it("is not charged for the C calls that main code is inside", function()
      local deep = ev.promise()
      local task = spawn(function()
        await(deep)
        return nest_c_calls(130, function()
          return "reached"
        end)
      end)
      local result = nest_c_calls(130, function()
        deep:resolve()
        return await(task)
      end)
      assert.equal("reached", result)
    end)
  end)
end)

describe("with_event_loop", function()
  after_each(ev.event_loop_stop)

  it("runs the thread, where there is one, for the length of the call", function()
    assert.equal(ev.build.threads, ev.with_event_loop(ev.event_loop_running))
    assert.is_false(ev.event_loop_running())
  end)

  it("passes arguments and results, nils included", function()
    local results = table.pack(ev.with_event_loop(function(...)
      await(sleep(1))
      return ...
    end, 1, nil, 3, nil))
    assert.same({ 1, nil, 3, n = 4 }, results)
  end)

  it("stops the thread on an error, and raises that very value", function()
    local problem = {}
    assert.equal(problem, helpers.failure_of(ev.with_event_loop, error, problem))
    assert.is_false(ev.event_loop_running())
  end)

  it("leaves running a thread that it did not start", function()
    ev.event_loop_start()
    ev.with_event_loop(await, sleep(1))
    helpers.failure_of(ev.with_event_loop, error, "failed")
    assert.equal(ev.build.threads, ev.event_loop_running())
  end)
end)
