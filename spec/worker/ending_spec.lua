-- Whole programs that end, fork or are interrupted while they have workers.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"

-- `start(body)` returns once a new worker runs `body`, under a handler that prints.
local DEFINITIONS = [[
  local worker = require "evloop.worker"
  local function endless()
    while require("evloop.core").has_threads do sys.now() end
    ev.await(ev.sleep(600000))
  end
  local function start(body)
    local w, news = worker.current():create_worker(), worker.channel()
    local job = w:work(function()
      local _ <close> = setmetatable({}, { __close = function() print "cleaned" end })
      news:send(true)
      body()
    end)
    ev.await(news:receive())
    return w, job
  end
]]

describe("a program with workers", function()
  helpers.each_mode(function(mode)
    local function run(status, source)
      return programs.expect_status(status, programs.run(DEFINITIONS .. source, mode))
    end

    it("kills those of a task that is closed for ignoring its cancellation", function()
      local stdout = run(
        0,
        [[
          ev.on_error(function() end)
          for _, thread in ipairs { true, false } do
            local job
            local task = ev.spawn(function()
              local w <close> = worker.current():create_worker { thread = thread }
              job = w:work(function() require("evloop").await(require("evloop").sleep(60000)) end)
              while true do pcall(ev.await, ev.sleep(60000)) end
            end)
            task:cancel()
            print((select(2, pcall(ev.await, job))).code)
          end
        ]]
      )
      assert.equal("cancelled\ncancelled\n", stdout)
    end)

    it("reports the failure of a job that is cancelled before that arrives #threads", function()
      local stdout = run(
        0,
        [[
          ev.event_loop_stop()
          ev.on_error(print)
          local w, news = worker.current():create_worker(), worker.channel()
          local job = w:work(function() error("too late", 0) end)
          w:work(function() news:send(true) end)
          repeat until #news > 0 -- without a turn, so the first outcome stays on its way
          job:cancel()
          ev.run()
        ]]
      )
      assert.matches("^too late", stdout)
    end)

    it("ends quietly if they are idle", function()
      local stdout, stderr =
        run(0, "POOL = worker.pool(3); print(ev.await(POOL:work(math.abs, -1)))")
      assert.same({ "1\n", "" }, { stdout, stderr })
    end)

    it("kills them as its state closes, and counts the jobs", function()
      local stdout, stderr = run(0, "start(endless):work(print, 'never')")
      assert.equal("cleaned\n", stdout)
      assert.matches("evloop: 2 job(s) cut short", stderr, 1, true)
    end)

    it("does not count the jobs after an error", function()
      local stdout, stderr = run(1, "start(endless); error 'broken'")
      assert.equal("cleaned\n", stdout)
      assert.not_matches("job(s) cut short", stderr, 1, true)
    end)

    it("can exit at once", function()
      assert.equal("", (run(3, "start(endless); os.exit(3)")))
    end)

    it("counts at its exit the failures that other threads have not reported #threads", function()
      local _, stderr = run(
        3,
        [[
          local news = worker.channel(1)
          worker.current():create_worker():work(function()
            local ev = require "evloop"
            local seen, lost = ev.spawn(error, "seen"), ev.spawn(error, "lost")
            local read = require("evloop.fs").read_file "no/such/file"
            repeat ev.await(ev.sleep(1))
            until lost:state() == "rejected" and read:state() == "rejected"
            pcall(ev.await, seen)
            news:try_send(true)
            endless()
          end)
          ev.await(news:receive())
          os.exit(3)
        ]]
      )
      assert.equal("evloop: other threads had 2 unobserved failure(s) at the exit\n", stderr)
    end)

    it("can exit from a task, closing its state", function()
      assert.equal("cleaned\n", (run(3, "start(endless); ev.spawn(os.exit, 3, true)")))
    end)

    it("is interrupted by Ctrl-C, and they go on #unix", function()
      local stdout = run(
        0,
        [[
          local w, job = start(endless)
          local sender
          local _, err = pcall(function()
            sender = sys.signal_later(100, "INT")
            ev.await(job)
          end)
          print(err:match "interrupted!", job:state())
          if sender then sys.waitpid(sender) end
          ev.await(w:kill())
        ]]
      )
      assert.equal("interrupted!\tbusy\ncleaned\n", stdout)
    end)

    it("keeps them when a forked child closes its state #unix", function()
      local stdout = run(
        0,
        [[
          -- The child ends in its last finaliser, or what it inherited would be reported as leaked.
          local pid
          LAST = setmetatable({}, { __gc = function() return pid == 0 and sys.raise "USR1" end })
          local w, channel = worker.pool(2), worker.channel()
          local job = w:work(function() return ev.await(channel:receive()) end)
          ev.await(w:work(math.abs, 1))
          pid = sys.fork()
          if pid == 0 then
            sys.alarm(10)
            print(select(2, pcall(w.work, w, print)):match "fork")
            io.stdout:flush()
            os.exit(7, true)
          end
          print((sys.waitpid(pid)))
          channel:send "still there"
          print(ev.await(job))
        ]]
      )
      assert.equal("fork\nsignal\nstill there\n", stdout)
    end)

    it("reports the failure of an init that no job has shown", function()
      local _, stderr = run(
        0,
        [[
          local w = worker.current():create_worker { init = function() error "no database" end }
          ev.await(w:close())
        ]]
      )
      assert.matches("no database", stderr)
    end)

    it("closes its state though one is stuck in a C call #threads", function()
      local _, stderr = run(0, "start(function() sys.sleep(600000) end); sys.sleep(50)")
      assert.matches("1 job(s) cut short", stderr, 1, true)
    end)

    it("waits once for all that are stuck, and meanwhile stops one that spins #threads", function()
      local began = ev.now()
      local source = [[
        KEPT = {}
        for i = 1, 30 do KEPT[i] = start(function() sys.sleep(600000) end) end
        start(endless)
        sys.sleep(50)
      ]]
      assert.matches("cleaned", (run(0, source)))
      assert.is_true(ev.now() - began < 30 * 500)
    end)
  end)

  it("runs in a host whose modules are all preloaded #unix", function()
    local output = programs.host_script_output(
      "frames",
      [[
        package.path, package.cpath = "none", "none"
        local pool = require("evloop.worker").pool(2)
        require("evloop").spawn(function()
          print(require("evloop").await(pool:work(function()
            return type(require("evloop.net").listen)
          end)))
        end)
      ]]
    )
    assert.matches("^function\n", output)
  end)
end)
