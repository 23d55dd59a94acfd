-- Starting children, and what they are given.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local sys = require "sys"
local system = require "spec.support.system"

local await, failure_of = ev.await, helpers.failure_of

local function output_of(command)
  local result = await(process.run(command))
  assert.equal(0, result.code, result.stderr)
  return result.stdout
end

helpers.each_mode(function(mode)
  describe("process.run #unix", function()
    it("gives the code and both outputs", function()
      local result = await(process.run { "sh", "-c", "echo out; echo err >&2; exit 3" })
      assert.same({ code = 3, stdout = "out\n", stderr = "err\n" }, result)
    end)

    it("gives the signal that ended the child", function()
      local result = await(process.run { "sh", "-c", "kill -KILL $$" })
      assert.same({ signal = "KILL", stdout = "", stderr = "" }, result)
    end)

    it("passes words as they are, with no shell", function()
      assert.equal(
        "[a b][$HOME][*][][7]",
        output_of { "printf", "[%s]", "a b", "$HOME", "*", "", 7 }
      )
    end)

    it("serves a child that fills stdout and stderr together while it reads", function()
      local input = ("0123456789"):rep(300000)
      local result = await(process.run { "sh", "-c", "tee /dev/fd/2", input = input })
      assert.equal(0, result.code)
      assert.is_true(result.stdout == input and result.stderr == input)
    end)

    it("gives an empty input by default, and lets a child ignore its input", function()
      assert.equal("", output_of { "cat" })
      assert.equal("", output_of { "true", input = ("x"):rep(1e6) })
    end)

    -- The time-out begins only when the output has been read.
    local function run_until_stuck(dir, script)
      local running =
        process.run { "sh", "-c", script .. "; : >ready; exec sleep 30", cwd = dir.path }
      system.eventually(function()
        return pcall(dir.get, dir, "ready")
      end)
      await(process.run { "true" })
      return running
    end

    it("has the output so far in the error of a time-out", function()
      local dir <close> = folder()
      local running = run_until_stuck(dir, "printf out; exec >&-; printf err >&2")
      local err = failure_of(ev.timeout(running, 1))
      assert.same({ "timeout", "out", "err" }, { err.code, err.stdout, err.stderr })
      assert.equal("cancelled", failure_of(running).code)
    end)

    it("has it in the error of with_timeout too, for each output that is collected", function()
      for _, script in ipairs { "printf out", "printf out; exec >&-" } do
        local limit, err = 25
        repeat
          local command = { "sh", "-c", script .. "; exec sleep 30", stderr = "null" }
          limit, err =
            limit * 2, select(
              2,
              pcall(ev.with_timeout, limit, function()
                await(process.run(command))
              end)
            )
        until err.stdout ~= "" or limit > 5000
        assert.same({ "timeout", "out" }, { err.code, err.stdout, err.stderr })
      end
      ev.run()
    end)

    it("merges or drops output", function()
      local script = "echo 1; echo 2 >&2; echo 3"
      local merged = await(process.run { "sh", "-c", script, stderr = "stdout" })
      assert.same({ code = 0, stdout = "1\n2\n3\n" }, merged)
      local dropped = await(process.run { "sh", "-c", script, stdout = "null", stderr = "null" })
      assert.same({ code = 0 }, dropped)
    end)

    it("sets the directory", function()
      local dir <close> = folder()
      dir:put("file", "here")
      assert.equal("here", output_of { "cat", "file", cwd = dir.path })
    end)

    it("adds to the environment, removes from it, or clears it", function()
      local script = 'echo "$EVLOOP_LUA|${EVLOOP_BUILD-unset}|$ADDED"'
      assert.equal(
        os.getenv "EVLOOP_LUA" .. "|unset|a=b\n",
        output_of { "sh", "-c", script, env = { EVLOOP_BUILD = false, ADDED = "a=b" } }
      )
      assert.equal("ONLY=1\n", output_of { "env", clear_env = true, env = { ONLY = 1 } })
      assert.equal("", output_of { "env", clear_env = true })
    end)

    it("runs a script without #! with the shell, by its path or from PATH", function()
      local dir <close> = folder()
      dir:shell "mkdir bin other && touch other/script"
      dir:put("bin/script", 'echo "$#:$1"')
      dir:shell "chmod +x bin/script"
      assert.equal("2:a b\n", output_of { "bin/script", "a b", "c", cwd = dir.path })
      local source = [[
        local run = require("evloop.process").run
        io.write(require("evloop").await(run { "script", "-x" }).stdout)
      ]]
      local env = { PATH = ("%s/none:%s/other:%s/bin:"):gsub("%%s", dir.path) .. os.getenv "PATH" }
      assert.equal("1:-x\n", output_of { os.getenv "EVLOOP_LUA", "-e", source, env = env })
    end)

    it("rejects for a missing program", function()
      assert.equal("ENOENT", failure_of(process.run { "evloop-no-such-program" }).code)
    end)

    it("runs many at once, and leaves no zombie or descriptor", function()
      collectgarbage()
      local before, runs = sys.descriptor_count(), {}
      for i = 1, 40 do
        runs[i] = process.run { "sh", "-c", "echo $$; exit " .. i, input = "unread" }
      end
      for i, result in ipairs(await(ev.await_all(runs))) do
        assert.equal(i, result.code)
        assert.is_nil(system.state_of(tonumber(result.stdout)))
      end
      assert.equal(before, sys.descriptor_count())
    end)
  end)

  describe("process.spawn #unix", function()
    it("talks with a child through pipes", function()
      local child <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      assert.is_nil(child.stderr)
      child.stdin:write "ping\n"
      assert.equal("ping", await(child.stdout:read_line()))
      await(child.stdin:shutdown())
      assert.is_nil(await(child.stdout:read()))
      assert.same({ code = 0 }, await(child:wait()))
      assert.same({ code = 0 }, await(child:wait()))
    end)

    it("keeps the output of a child that has ended", function()
      local child <close> = process.spawn { "sh", "-c", "echo $$", stdout = "pipe" }
      await(child:wait())
      assert.equal(child.pid .. "\n", await(child.stdout:read_all()))
    end)

    it("lets the child inherit the standard streams", function()
      local source = [[
        ev.await(require("evloop.process").spawn({ "sh", "-c", "echo out; echo err >&2" }):wait())]]
      assert.same({ "out\n", "err\n" }, { programs.output(source, mode) })
    end)

    it("rejects a write to a dead child, with no SIGPIPE", function()
      local before = sys.dispositions()
      local child <close> = process.spawn { "true", stdin = "pipe" }
      await(child:wait())
      local err = failure_of(child.stdin:write "lost")
      assert.equal("EPIPE", err.code)
      assert.equal(4, err.undelivered)
      assert.same(before, sys.dispositions())
    end)

    it("rejects a write that waits when the child dies", function()
      local child <close> = process.spawn { "sleep", 30, stdin = "pipe" }
      local write = child.stdin:write(("x"):rep(1e6))
      child:kill()
      assert.equal("EPIPE", failure_of(write).code)
    end)

    it("raises for what cannot be run or entered, and leaves nothing", function()
      local dir <close> = folder()
      local file = dir:put("file", "")
      collectgarbage()
      local before = sys.descriptor_count()
      for _, case in ipairs {
        { { dir / "missing" }, "ENOENT", "cannot run " .. dir / "missing" },
        { { file }, "EACCES", "cannot run " .. file },
        { { "true", cwd = dir / "missing" }, "ENOENT", "cannot enter " .. dir / "missing" },
        { { "true", cwd = file }, "ENOTDIR", "cannot enter " .. file },
      } do
        case[1].stdin, case[1].stdout = "pipe", "pipe"
        local err = failure_of(process.spawn, case[1])
        assert.equal(case[2], err.code)
        assert.matches(case[3], err.message, 1, true)
      end
      assert.equal(before, sys.descriptor_count())
      assert.not_matches("%] process", system.printed_handles())
    end)

    it("raises at once on misuse, as run does", function()
      for message, command in pairs {
        ["table expected"] = "true",
        ["empty"] = {},
        ["word 2"] = { "echo", nil, "x" },
        ["zero byte"] = { "echo", "a\0b" },
        ["stdot"] = { "true", stdot = "pipe" },
        ["'stdout' must be"] = { "true", stdout = "stdout" },
        ["keys of 'env'"] = { "true", env = { "A=1" } },
        ["variable A"] = { "true", env = { A = {} } },
        ["input"] = { "true", input = "x", stdin = "null" },
      } do
        assert.matches(message, failure_of(process.spawn, command), 1, true)
        assert.matches(message, failure_of(process.run, command), 1, true)
        for _, name in ipairs { "spawn", "run" } do
          local err = failure_of(function()
            process[name](command)
          end)
          assert.matches(
            "^spec/io/process/process_spec.lua:%d+: bad argument to '" .. name .. "'",
            err
          )
        end
      end
    end)
  end)

  describe("a child #unix", function()
    it("inherits no stray descriptor", function()
      local _ <close> = assert(io.open "/dev/null")
      local _ <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      assert.equal("0\n1\n2\n", output_of { "sh", "-c", "ls /proc/$$/fd; true" })
    end)

    it("inherits no blocked signal, whichever thread starts it", function()
      local mask = ev.run(function()
        await(ev.sleep(5))
        return output_of { "grep", "SigBlk", "/proc/self/status" }
      end)
      assert.matches("^SigBlk:%s+0+\n$", mask)
    end)
  end)
end)

describe("a child #unix", function()
  it("gets SIGPIPE back if the parent ignores it", function()
    local dir <close> = folder()
    dir:put(
      "script",
      [[local run = require("evloop.process").run { "sh", "-c", "kill -PIPE $$" }
        print(run:await().signal)]]
    )
    assert.equal("PIPE\n", dir:shell [[trap '' PIPE && "$EVLOOP_LUA" script]])
  end)

  it("gets its pipes when the parent's standard descriptors are closed", function()
    local _, stderr = programs.output [[
      sys.close(0)
      sys.close(1)
      io.stderr:write(require("evloop.process").run({ "cat", input = "through" }):await().stdout)
    ]]
    assert.equal("through", stderr)
  end)
end)
