-- The programs in examples/hosts/, with their own scripts and with harder ones.
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- `spin` takes at least that long, and lets no task run.
local PRELUDE = 'local ev = require "evloop"; local function spin(ms) '
  .. "local stop = ev.now() + ms; repeat until ev.now() >= stop end; "

local function run_example(host, script)
  return programs.host_output(host, "examples/hosts/" .. script)
end

local function run_script(host, source)
  return programs.host_script_output(host, PRELUDE .. source)
end

describe("the libuv host #threads", function()
  local function counts(output)
    local wakeups, steps = output:match "(%d+) wake%-ups, (%d+) steps\n$"
    return tonumber(wakeups), tonumber(steps)
  end

  it("runs timers of both loops", function()
    assert.matches(
      "^the host's timer\nevloop's timer\n%d+ wake",
      run_example("libuv", "timers.lua")
    )
  end)

  it("takes one step for each wake-up", function()
    local wakeups, steps = counts(run_script(
      "libuv",
      [[
      ev.spawn(function()
        for _ = 1, 50 do ev.await(ev.sleep(1)) end
        quit()
      end)
    ]]
    ))
    assert.is_true(steps >= 50)
    assert.equal(steps, wakeups)
  end)

  it("is not woken while idle", function()
    local output =
      run_script("libuv", "ev.spawn(ev.await, ev.sleep(1e6)):unref(); after(300, quit)")
    assert.is_true(counts(output) <= 1, output)
  end)

  it("stops while the thread waits for a step", function()
    local output = run_script(
      "libuv",
      [[
      after(0, function()
        ev.spawn(coroutine.yield):unref()
        spin(1000)
        quit()
      end)
    ]]
    )
    assert.same({ 1, 0 }, { counts(output) })
  end)
end)

describe("the GLib host #epoll", function()
  it("runs timers of both loops", function()
    assert.equal("the host's timer\nevloop's timer\n", run_example("glib", "timers.lua"))
  end)

  -- Each defines `cause`, which leads to a call of `woken` in a step.
  local CAUSES = {
    ["a spawn"] = [[
      local function cause() ev.spawn(function() coroutine.yield(); woken() end) end
    ]],
    ["a resolve"] = [[
      local promise = ev.promise()
      ev.spawn(function() ev.await(promise); woken() end)
      local function cause() promise:resolve() end
    ]],
    ["a timer"] = [[
      local function cause() ev.spawn(function() ev.await(ev.sleep(30)); woken() end) end
    ]],
    ["a socket"] = [[
      local listener = require("evloop.net").listen()
      local _, port = listener:address()
      ev.spawn(function() ev.await(listener:accept()):abort(); woken() end)
      local connect = ("bash -c ': >/dev/tcp/127.0.0.1/%d'"):format(port)
      local function cause() assert(os.execute(connect)) end
    ]],
    ["a post from another thread #threads"] = [[
      local function cause() post_after(30, woken) end
    ]],
  }

  for name, source in pairs(CAUSES) do
    it("is woken by " .. name .. ", and is idle before and after", function()
      local output = run_script("glib", [[
        local function idle(go_on)
          after(50, function() after(50, function()
            local before = steps()
            after(250, function() print(steps() - before .. " steps"); go_on() end)
          end) end)
        end
        local function woken() print "woken"; idle(quit) end
      ]] .. source .. "idle(cause)")
      assert.equal("0 steps\nwoken\n0 steps\n", output)
    end)
  end
end)

describe("the frame loop", function()
  it("runs its crowd to the end", function()
    assert.matches("^10000 walkers have arrived\n%d+ frames", run_example("frames", "crowd.lua"))
  end)

  -- Counting tasks of a known least length gives a bound that a slow machine cannot break.
  it("keeps 10,000 busy tasks close to the budget", function()
    local output = run_script(
      "frames",
      [[
      local done, counted, most = 0, 0, 0
      function update() most, counted = math.max(most, done - counted), done end
      for _ = 1, 10000 do
        ev.spawn(function()
          coroutine.yield()
          spin(0.02)
          done = done + 1
          if done == 10000 then update(); print(most) end
        end)
      end
    ]]
    )
    assert.is_true(tonumber(output:match "^%d+") * 0.02 <= 2.5, output)
  end)

  for call, message in pairs {
    ["ev.await, ev.sleep(1)"] = "the host forbids",
    ["ev.run"] = "the host forbids run",
    ["ev.event_loop_start"] = "the host forbids starting the loop thread",
  } do
    it("refuses " .. call, function()
      assert.matches(
        "^false\t[^\n]*" .. message,
        run_script("frames", "print(pcall(" .. call .. "))")
      )
    end)
  end
end)

describe("the threaded host #threads", function()
  it("fills every order once", function()
    assert.equal(
      ("the orders add up to %d\n"):format(800 * 801),
      run_example("threads", "orders.lua")
    )
  end)
end)

describe("the C module #threads", function()
  helpers.each_mode(function(mode)
    local function output_of(source)
      return (programs.output('local primes = require "primes"; ' .. source, mode))
    end

    it("settles its promises from its threads", function()
      local output = output_of [[
        local counts = ev.await_all { primes.count(10), primes.count(1000), primes.count(100000) }
        print(table.concat(ev.await(counts), " "))
      ]]
      assert.equal("4 168 9592\n", output)
    end)

    it("can be cancelled", function()
      local output = output_of [[
        local endless = primes.count(math.maxinteger)
        ev.await(ev.sleep(10))
        endless:cancel()
        ev.run()
        print(select(2, pcall(ev.await, endless)).code)
      ]]
      assert.equal("cancelled\n", output)
    end)

    it("lets the script end while a thread is at work", function()
      assert.equal("pending\n", output_of "print(primes.count(math.maxinteger):state())")
    end)
  end)
end)

for library, timer in pairs { luv = "luv's timer", cqueues = "cqueues' timer" } do
  describe("evloop inside #" .. library .. " #epoll", function()
    it("runs timers of both loops", function()
      local stdout, stderr = programs.output(('dofile "examples/hosts/in_%s.lua"'):format(library))
      assert.same({ timer .. "\nevloop's timer\n", "" }, { stdout, stderr })
    end)
  end)
end
