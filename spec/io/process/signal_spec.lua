local ev = require "evloop"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local signal = require "evloop.signal"
local sys = require "sys"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

local SIGNAL = 'local signal = require "evloop.signal"; '

helpers.each_mode(function(mode)
  local dispositions, descriptors

  before_each(function()
    await(ev.sleep(0)) -- the first wait adds evloop's handler for Ctrl-C
    collectgarbage()
    dispositions, descriptors = sys.dispositions(), sys.descriptor_count()
  end)

  local function expect_all_as_before()
    assert.same(dispositions, sys.dispositions())
    assert.equal(descriptors, sys.descriptor_count())
  end

  describe("a list of signals #unix", function()
    it("wakes a wait with whichever comes, in any letter case", function()
      for _, name in ipairs { "USR1", "USR2" } do
        local wait = signal.wait { "usr1", "SigUsr2" }
        sys.raise(name)
        assert.equal(name, await(wait))
        expect_all_as_before()
      end
    end)

    it("gives a watch each signal once, in the order of their coming", function()
      local watch = signal.watch { "USR1", "USR2", "sigusr1", "HUP" }
      local names = { "USR2", "HUP", "USR1", "USR2" }
      for _, name in ipairs(names) do
        sys.raise(name)
      end
      for _, name in ipairs(names) do
        assert.equal(name, await(watch:receive()))
      end
      assert.equal("timeout", failure_of(ev.timeout(watch:receive(), 1)).code)
      watch:close()
      expect_all_as_before()
    end)

    it("gets back the signal that a failed combinator took", function()
      local watch <close> = signal.watch { "USR1", "USR2" }
      sys.raise "USR2"
      local both = ev.await_all { watch:receive(), ev.promise() }
      assert.equal("timeout", failure_of(ev.timeout(both, 5)).code)
      sys.raise "USR1"
      assert.equal("USR2", await(watch:receive()))
      assert.equal("USR1", await(watch:receive()))
    end)

    it("is refused as a whole", function()
      for problem, names in pairs {
        ["is empty"] = {},
        ["unknown signal 'nope'"] = { "USR1", "nope" },
        ["'kill' cannot be watched"] = { "USR1", "kill" },
        ["must be a string, not a number"] = { "USR1", 15 },
        ["unknown option 'once'"] = { "USR1", once = true },
      } do
        assert.error_matches(function()
          signal.watch(names)
        end, problem)
      end
      assert.error_matches(function()
        signal.wait("USR1", "USR2")
      end, "as one list")
      expect_all_as_before()
    end)
  end)

  describe("signal.wait #unix", function()
    it("wakes a sleeping loop, and then brings the earlier handler back", function()
      local wait = signal.wait "SIGUSR1"
      local sender = sys.signal_later(20, "USR1")
      assert.equal("USR1", await(wait))
      sys.waitpid(sender)
      expect_all_as_before()
    end)

    it("takes a signal that comes between the call and the await", function()
      local wait = signal.wait "USR1"
      sys.raise "USR1"
      assert.equal("USR1", await(wait))
    end)

    it("steps aside when it times out or is cancelled, and can be awaited again", function()
      signal.wait("USR1"):cancel()
      local wait = signal.wait "USR1"
      assert.equal("timeout", failure_of(ev.timeout(wait, 5)).code)
      expect_all_as_before()
      local waiting = ev.spawn(await, wait)
      sys.raise "USR1"
      assert.equal("USR1", await(waiting))
      expect_all_as_before()
    end)

    it("takes Ctrl-C from the interpreter, and gives it back", function()
      local source = [[
        local wait = signal.wait "INT"
        sys.raise "INT"
        print(ev.await(wait))
        sys.raise "INT"
        ev.await(ev.sleep(20000))
      ]]
      local stdout, stderr = programs.expect_status(1, programs.run(SIGNAL .. source, mode))
      assert.equal("INT\n", stdout)
      assert.matches("interrupted", stderr)
    end)
  end)

  describe("a signal that no waiter receives #unix", function()
    it("goes to the earlier handler once, however the waiting ends", function()
      local source = [[
        sys.handle_signal("USR1", "plain")
        local expected = 0
        local function expect(more)
          expected = expected + more
          require("spec.support.system").eventually(function()
            return sys.signals_counted() >= expected
          end)
          assert(sys.signals_counted() == expected, debug.traceback())
        end
        local function take_and_give_back(promise)
          local failing = ev.timeout(ev.sleep(20000), 5)
          assert(not pcall(ev.await, ev.await_all { promise, failing }))
        end

        local wait = signal.wait "USR1"
        sys.raise "USR1"
        wait:cancel()
        expect(1)

        wait = signal.wait "USR1"
        sys.raise "USR1"
        take_and_give_back(wait)
        expect(1)
        assert(not pcall(ev.await, ev.timeout(wait, 5)))

        local function nested(promise)
          return ev.await_all { ev.timeout(promise, 20000) }
        end
        for _, wrap in ipairs { assert, nested } do
          wait = signal.wait "USR1"
          ev.await(ev.race { wrap(wait), "decided at the call" })
          sys.raise "USR1"
          expect(1)
        end

        wait = signal.wait "USR1"
        nested(wait):cancel()
        sys.raise "USR1"
        expect(1)

        local watch = signal.watch "USR1"
        sys.raise "USR1"
        take_and_give_back(watch:receive())
        expect(0)
        watch:close()
        expect(1)

        watch = signal.watch "USR1"
        sys.raise "USR1"
        watch = nil
        collectgarbage()
        expect(1)

        -- Each of the rest is received by somebody.
        watch = signal.watch "USR1"
        sys.raise "USR1"
        take_and_give_back(watch:receive())
        ev.await(watch:receive())
        sys.raise "USR1"
        wait = signal.wait "USR1"
        watch:close()
        ev.await(wait)

        watch, wait = signal.watch "USR1", signal.wait "USR1"
        local other = signal.wait "USR1"
        sys.raise "USR1"
        ev.await(wait)
        take_and_give_back(other)
        watch:close()
        expect(0)
      ]]
      programs.output(SIGNAL .. source, mode)
    end)

    it("ends the process if it is TERM, and its wait loses a race", function()
      local source = [[
        local ev, signal = require "evloop", require "evloop.signal"
        local work = ev.spawn(function()
          ev.await(ev.sleep(5))
          os.execute "kill -TERM $PPID"
        end)
        ev.await(ev.first { signal.wait "TERM", work })
        ev.await(ev.sleep(20000))
      ]]
      local command = { os.getenv "EVLOOP_LUA", "-e", source }
      assert.equal("TERM", await(require("evloop.process").run(command)).signal)
    end)
  end)

  describe("signal.watch #unix", function()
    it("gives each signal to each watch, and loses none to a time-out", function()
      local first <close>, second = signal.watch "USR1", signal.watch "USR1"
      assert.equal("timeout", failure_of(ev.timeout(first:receive(), 5)).code)
      sys.raise "USR1"
      assert.equal("USR1", await(second:receive()))
      second:close()
      sys.raise "USR1"
      assert.equal("USR1", await(first:receive()))
      assert.equal("USR1", await(first:receive()))
      assert.equal("timeout", failure_of(ev.timeout(first:receive(), 5)).code)
    end)

    it("does not block the handler when nobody receives", function()
      local watch <close> = signal.watch "USR1"
      for _ = 1, 70000 do
        sys.raise "USR1"
      end
      assert.equal("USR1", await(watch:receive()))
    end)

    it("rejects its receivers once it is closed", function()
      local watch = signal.watch "TERM"
      local waiting = ev.spawn(failure_of, watch:receive())
      watch:close()
      watch:close()
      assert.equal("closed", await(waiting).code)
      assert.equal("closed", failure_of(watch:receive()).code)
      expect_all_as_before()
    end)

    it("is closed by the collector", function()
      signal.watch "HUP"
      collectgarbage()
      expect_all_as_before()
    end)

    it("keeps the loop alive only while it has a receiver and is not unref'd", function()
      local watch <close> = signal.watch "HUP"
      assert.is_false((ev.step()))
      ev.spawn(failure_of, watch:receive())
      assert.is_true((ev.step()))
      assert.matches("%[RA%-%] signal 0x%x+ SIGHUP", system.printed_handles())
      assert.equal(watch, watch:unref())
      assert.is_false((ev.step()))
    end)

    it("sets an earlier handler aside until it, or the state, is closed", function()
      local source = [[
        sys.handle_signal("USR1", "siginfo")
        local function raise() sys.raise "USR1"; print(sys.signals_counted()) end
        last = setmetatable({}, { __gc = raise })
        do
          local _ <close> = signal.watch "USR1"
          raise()
        end
        raise()
        kept = signal.watch "USR1"
        ev.spawn(ev.await, kept:receive()):unref()
        ev.await(ev.spawn(coroutine.yield))
      ]]
      assert.equal("0\n2\n3\n", (programs.output(SIGNAL .. source, mode)))
    end)

    it("leaves a later handler in place, until another watch is made", function()
      local source = [[
        local first = signal.watch "USR1"
        sys.handle_signal("USR1", "plain")
        first:close()
        sys.raise "USR1"
        print(sys.signals_counted())
        first = signal.watch "USR1"
        sys.handle_signal("USR1", "plain")
        local second = signal.watch "USR1"
        sys.raise "USR1"
        print(sys.signals_counted(), ev.await(ev.timeout(second:receive(), 5000)))
      ]]
      assert.equal("1\n1\tUSR1\n", (programs.output(SIGNAL .. source, mode)))
    end)

    it("does not raise a signal again that a later handler passes on to it", function()
      for _, closing in ipairs {
        'first:close(); signal.watch("USR1"):close()',
        'signal.watch("USR1"):close(); first:close()',
      } do
        local source = [[
          local first = signal.watch "USR1"
          sys.handle_signal("USR1", "chain")
          %s
          sys.raise "USR1"
          signal.watch("USR1"):close()
          ev.await(ev.sleep(20))
          print(sys.signals_counted())
        ]]
        assert.equal("1\n", (programs.output(SIGNAL .. source:format(closing), mode)))
      end
    end)

    it("refuses names that are unknown or cannot be watched, as wait does", function()
      for _, start in ipairs { signal.watch, signal.wait } do
        assert.matches("unknown signal", failure_of(start, "NOPE"))
        assert.matches("string expected", failure_of(start))
        assert.matches("no callback", failure_of(start, "USR1", print))
        for _, name in ipairs { "KILL", "STOP", "SEGV", "URG" } do
          assert.matches("cannot be watched", failure_of(start, name))
        end
      end
    end)
  end)
end)

describe("the child of a fork #unix", function()
  it("has the earlier handler, and its signals do not reach the parent", function()
    local stdout = programs.output(SIGNAL .. [[
      sys.handle_signal("USR1", "plain")
      local watch = signal.watch "USR1"
      local child = sys.fork()
      if child == 0 then
        sys.raise "USR1"
        os.exit(sys.signals_counted(), true)
      end
      print(sys.waitpid(child))
      print(watch:receive():state())
      watch:close()
    ]])
    assert.equal("exit\t1\npending\n", stdout)
  end)
end)
