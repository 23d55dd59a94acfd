-- Streams and Lua files that are given to children.
local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"
local programs = require "spec.support.programs"
local sockets = require "spec.support.sockets"

local await, failure_of = ev.await, helpers.failure_of

local function output_of(command)
  local result = await(process.run(command))
  assert.equal(0, result.code, result.stderr)
  return result.stdout
end

local function expect_refusal(code, text, command)
  local _, err = pcall(process.spawn, command)
  assert.equal(code, err.code)
  assert.matches(text, err.message, 1, true)
end

sockets.each_mode(function(mode)
  describe("a stream that is given to a child #unix", function()
    it("joins a pipeline whose reader has to wait, and is closed here", function()
      local script = "read -r _; head -c 1000000 /dev/zero"
      local first <close> = process.spawn { "sh", "-c", script, stdin = "pipe", stdout = "pipe" }
      local second <close> = process.spawn { "cat", stdin = first.stdout, stdout = "pipe" }
      local count = process.run { "wc", "-c", stdin = second.stdout }
      await(ev.sleep(30))
      first.stdin:write "\n"
      assert.equal(1000000, tonumber(await(count).stdout))
      assert.same({ code = 0 }, await(second:wait()))
      assert.equal("closed", failure_of(first.stdout:read()).code)
    end)

    it("lets the writer learn that the reader has gone", function()
      local writer <close> = process.spawn { "yes", stdout = "pipe" }
      assert.equal("y\n", output_of { "head", "-n", 1, stdin = writer.stdout })
      assert.same({ signal = "PIPE" }, await(writer:wait()))
    end)

    helpers.each_caller(function(it)
      it("sends what was written first, and serves for both outputs", function()
        local reader <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
        local pipe = reader.stdin
        pipe:write "0\n"
        output_of { "sh", "-c", "echo 1; echo 2 >&2", stdout = pipe, stderr = pipe }
        assert.equal("0\n1\n2\n", await(reader.stdout:read_all()))
      end)
    end)

    it("can be a socket, in both directions", function()
      local client, server = sockets.pair()
      local child <close> = process.spawn { "cat", stdin = server, stdout = server }
      client:write "ping\n"
      assert.equal("ping", await(client:read_line()))
      client:shutdown()
      assert.equal("", await(client:read_all()))
      assert.same({ code = 0 }, await(child:wait()))
    end)

    it("stays open if it is a file, and shares its position", function()
      local dir <close> = folder()
      local log <close> = await(fs.open(dir / "log", "w"))
      for round = 1, 2 do
        log:write(round .. ":")
        await(log:flush())
        output_of { "echo", "child", stdout = log }
      end
      local source <close> = await(fs.open(dir / "log"))
      assert.equal("1:child", await(source:read_line()))
      assert.equal("2:child\n", output_of { "cat", stdin = source })
      await(source:seek "set")
      assert.equal("1:child\n2:child\n", output_of { "cat", stdin = source })
    end)

    it("stays open if it is a standard stream, even where two change places", function()
      local source = [[
        local stdio = require "evloop.stdio"
        local command = { "sh", "-c", "echo out; echo err >&2" }
        command.stdout, command.stderr = stdio.stderr, io.stdout
        io.write "before\n"
        ev.await(require("evloop.process").run(command))
        stdio.stderr:write "after\n"
      ]]
      assert.same({ "before\nerr\n", "out\nafter\n" }, { programs.output(source, mode) })
    end)

    it("is left whole, and does not block, if the child cannot start", function()
      local echo <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      expect_refusal(
        "ENOENT",
        "cannot run",
        { "/no/such", stdin = echo.stdout, stdout = echo.stdin }
      )
      assert.equal("timeout", failure_of(ev.timeout(echo.stdout:read(), 5)).code)
      echo.stdin:write "ping\n"
      assert.equal("ping", await(echo.stdout:read_line()))
    end)

    it("is refused, and left whole, while it has unread bytes or a reader", function()
      local echo <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      local line = echo.stdout:read_line()
      expect_refusal("EBUSY", "under way", { "cat", stdin = echo.stdout })
      echo.stdin:write "one\ntwo\n"
      assert.equal("one", await(line))
      expect_refusal("EBUSY", "read ahead", { "cat", stdin = echo.stdout, stdout = echo.stdin })
      assert.equal("EBUSY", failure_of(process.run { "cat", stdin = echo.stdout }).code)
      assert.equal("two", await(echo.stdout:read_line()))
      echo.stdin:write "three\n"
      echo.stdin:close()
      assert.equal("three\n", output_of { "cat", stdin = echo.stdout })
      expect_refusal("closed", "it is closed", { "cat", stdin = echo.stdout })
    end)

    it("is refused, and left whole, while it has bytes that cannot be sent", function()
      local echo <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      echo.stdin:write(("x"):rep(2e6))
      expect_refusal("EBUSY", "unsent bytes", { "true", stdout = echo.stdin })
      echo.stdin:close()
      assert.equal(2e6, #await(echo.stdout:read_all()))
    end)

    it("is refused, and left whole, at either end of a pipe_to", function()
      local first <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      local second <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      local copying = ev.spawn(await, first.stdout:pipe_to(second.stdin))
      expect_refusal("EBUSY", "under way", { "true", stdin = first.stdout })
      expect_refusal("EBUSY", "pipe_to", { "true", stdout = second.stdin })
      first.stdin:write "ping\n"
      first.stdin:close()
      assert.equal(5, await(copying))
      assert.equal("ping", await(second.stdout:read_line()))
    end)

    it("must be a stream that goes the right way", function()
      local echo <close> = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
      local file <close> = assert(io.open "/dev/null")
      for problem, command in pairs {
        ["'stdin' is only for writing"] = { "cat", stdin = echo.stdin },
        ["'stdout' is only for reading"] = { "cat", stdout = echo.stdout },
        ["'stderr' is only for reading"] = { "cat", stderr = file },
        ["a stream or a Lua file"] = { "cat", stdin = ev.promise() },
      } do
        for _, call in ipairs { process.spawn, process.run } do
          local _, err = pcall(function()
            call(command)
          end)
          assert.matches("pipeline_spec.lua:%d+: .*" .. problem, err)
        end
      end
    end)
  end)

  describe("a Lua file that is given to a child #unix", function()
    it("is flushed first, and stays open", function()
      local file <close> = assert(io.tmpfile())
      file:write "before\n"
      output_of { "echo", "child", stdout = file }
      file:write "after\n"
      file:seek "set"
      assert.equal("before\nchild\nafter\n", file:read "a")
    end)

    it("is read on from where Lua stopped", function()
      local dir <close> = folder()
      dir:put("input", "head\n12 rest\n")
      local file <close> = assert(io.open(dir / "input"))
      assert.same({ "head", 12 }, { file:read("l", "n") })
      assert.equal(" rest\n", output_of { "cat", stdin = file })
    end)

    it("can be a pipe, unless it has read ahead", function()
      local fresh <close> = assert(io.popen "printf 'one\\ntwo\\n'")
      assert.equal("one\ntwo\n", output_of { "cat", stdin = fresh })
      local begun <close> = assert(io.popen "printf 'one\\ntwo\\n'")
      assert.equal("one", begun:read "l")
      expect_refusal("EBUSY", "read ahead", { "cat", stdin = begun })
      assert.equal("two\n", begun:read "a")
    end)

    it("is refused once it is closed", function()
      local file = assert(io.tmpfile())
      file:close()
      expect_refusal("closed", "it is closed", { "cat", stdin = file })
    end)
  end)
end)
