-- Everyday programs, each of which gives the same results with and without the loop thread.
local ev = require "evloop"
local helpers = require "spec.support.helpers"

local async, await, sleep = ev.async, ev.await, ev.sleep

describe("starting and stopping", function()
  after_each(ev.event_loop_stop)

  it("tells whether the thread started, and is safe to repeat", function()
    assert.is_false(ev.event_loop_running())
    assert.equal(ev.build.threads, ev.event_loop_start())
    assert.equal(ev.build.threads, ev.event_loop_running())
    assert.is_false(ev.event_loop_start())
    assert.is_true(ev.event_loop_stop())
    assert.is_true(ev.event_loop_stop())
    assert.is_false(ev.event_loop_running())
  end)

  it("leaves pending work to go on cooperatively", function()
    ev.event_loop_start()
    local task = sleep(5):next(function()
      return "finished"
    end)
    ev.event_loop_stop()
    assert.equal("finished", await(task))
  end)

  it("can stop in a <close> handler, whatever happens", function()
    local err = helpers.failure_of(function()
      ev.event_loop_start()
      local _ <close> = setmetatable({}, { __close = ev.event_loop_stop })
      await(sleep(1))
      error("work failed", 0)
    end)
    assert.equal("work failed", err)
    assert.is_false(ev.event_loop_running())
  end)
end)

describe("a program", function()
  helpers.each_mode(function(mode)
    local running, max_at_once
    before_each(function()
      running, max_at_once = 0, 0
    end)

    local fetch = async(function(id)
      running = running + 1
      max_at_once = math.max(max_at_once, running)
      await(sleep(10))
      running = running - 1
      return { id = id, data = "result" }
    end)

    local function start_three()
      return ev.exclusive(function()
        return fetch(1), fetch(2), fetch(3)
      end)
    end

    it("asks whether the loop thread is running", function()
      assert.equal(mode == "background", ev.event_loop_running())
    end)

    it("starts two timers, goes on at once, and awaits each", function()
      local started = ev.now()
      local short, long = sleep(10), sleep(20)
      assert.is_true(ev.is_promise(short) and ev.is_promise(long))
      await(short)
      assert.is_true(ev.now() - started >= 10)
      await(long)
      assert.is_true(ev.now() - started >= 20)
    end)

    it("overlaps operations that it starts before awaiting them", function()
      local p1, p2, p3 = start_three()
      assert.same({ id = 1, data = "result" }, await(p1))
      assert.same({ id = 2, data = "result" }, await(p2))
      assert.same({ id = 3, data = "result" }, await(p3))
      assert.equal(3, max_at_once)
    end)

    it("overlaps operations with await_all", function()
      local results = await(ev.await_all { start_three() })
      assert.same({ 1, 2, 3 }, { results[1].id, results[2].id, results[3].id })
      assert.equal(3, max_at_once)
    end)

    it("runs operations one by one when it awaits each before the next", function()
      local started = ev.now()
      await(fetch(1))
      await(fetch(2))
      assert.equal(1, max_at_once)
      assert.is_true(ev.now() - started >= 20)
    end)

    it("ticks while a long timer runs", function()
      local long_timer, ticks = sleep(60000), {}
      for i = 1, 10 do
        await(sleep(1))
        ticks[i] = long_timer:state()
      end
      assert.equal(("pending"):rep(10), table.concat(ticks))
      long_timer:resolve "cut short"
      assert.equal("cut short", await(long_timer))
    end)

    it("processes a batch", function()
      local process_item = async(function(item)
        await(sleep(item * 2))
        return item * 2
      end)
      local promises = {}
      for i, item in ipairs { 1, 2, 3, 4, 5 } do
        promises[i] = process_item(item)
      end
      assert.same({ 2, 4, 6, 8, 10 }, await(ev.await_all(promises)))
    end)

    it("blocks on one async call", function()
      local compute = async(function(x)
        await(sleep(10))
        return x * 2
      end)
      local started = ev.now()
      assert.equal(10, await(compute(5)))
      assert.is_true(ev.now() - started >= 10)
    end)

    it("computes while tasks wait, which go on meanwhile only with the loop thread", function()
      local all = ev.await_all { start_three() }
      local deadline = ev.now() + (mode == "background" and 10000 or 20)
      repeat
      until running == 0 or ev.now() > deadline
      assert.equal(mode == "background" and 0 or 3, running)
      assert.equal(3, #await(all))
    end)

    it("wraps its work in with_event_loop, which stops only a thread that it started", function()
      local results = table.pack(ev.with_event_loop(function(id)
        return ev.event_loop_running(), await(fetch(id)).id, nil
      end, 7))
      assert.same({ ev.build.threads, 7, n = 3 }, results)
      assert.equal(mode == "background", ev.event_loop_running())
    end)

    it("fails inside with_event_loop, which cleans up", function()
      local err = {}
      assert.equal(err, helpers.failure_of(ev.with_event_loop, error, err))
      assert.equal(mode == "background", ev.event_loop_running())
    end)

    it("exits though it forgets to stop the loop", function()
      local source = [[
        local ev = require "evloop"
        ev.sleep(600000)
        ev.await(ev.sleep(1))
        print "done"
      ]]
      assert.same({ 0, "done\n", "" }, { helpers.run_lua(source, { mode = mode }) })
    end)
  end)
end)
