-- What is still queued for standard streams, pipes and files when a program ends.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local programs = require "spec.support.programs"

local await = ev.await

local SIZE = 1000000

local PRELUDE = programs.PRELUDE
  .. ([[
    local fs, process = require "evloop.fs", require "evloop.process"
    local stdio, await, text = require "evloop.stdio", ev.await, ("x"):rep(%d)
    local function write() require("evloop.stdio").stdout:write(text) end
    local function job(fn) await(require("evloop.worker").pool(1):work(fn)) end
  ]]):format(SIZE)

local function start(source)
  local lua = os.getenv "EVLOOP_LUA" or "lua5.4"
  return process.spawn { lua, "-e", PRELUDE .. source, stdout = "pipe", stderr = "pipe" }
end

local function finish(child)
  local all = ev.await_all { child.stdout:read_all(), child.stderr:read_all(), child:wait() }
  local results = await(ev.timeout(all, 60000))
  assert.equal("", results[2])
  assert.equal(0, results[3].code)
  return results[1]
end

describe("at the end of a program, #unix", function()
  it("stdout and pipes wait for a reader who pauses for long", function()
    local children = {}
    for _, source in ipairs {
      "write()",
      "write(); os.exit(0)",
      "job(write)",
      "job(write); os.exit(0)",
      "write(); job(function() os.exit(0) end)",
      [[
        local child = process.spawn { "sh", "-c", "sleep 5.5; cat", stdin = "pipe" }
        child.stdin:write(text)
        os.exit(0)
      ]],
    } do
      children[source] = start(source)
    end
    await(ev.sleep(6000))
    for source, child in pairs(children) do
      local _ <close> = child
      assert.equal(SIZE, #finish(child), source)
    end
  end)

  it("the files of every thread get their bytes", function()
    local dir <close> = folder()
    for index, source in ipairs {
      "job(stream); os.exit(0)",
      "stream(); job(function() os.exit(0) end)",
      "job(whole); os.exit(0)",
      "whole(); job(function() os.exit(0) end)",
    } do
      local path = ("%s/%d"):format(dir.path, index)
      local writers = [[
        local function stream() await(fs.open(PATH, "w")):write(text:rep(8)) end
        local function whole() fs.write_file(PATH, text:rep(8)) end
      ]]
      local child <close> = start(writers:gsub("PATH", ("%q"):format(path)) .. source)
      finish(child)
      assert.equal(8 * SIZE, #dir:get(tostring(index)), source)
    end
  end)

  it("a thread that never stops writing is not waited for, and loses no order #threads", function()
    local child <close> = start [[
      local pool, started = require("evloop.worker").pool(1), require("evloop.worker").channel()
      pool:work(function(channel)
        local stdout = require("evloop.stdio").stdout
        for i = 1, math.maxinteger do
          await(stdout:write(i, "\n"))
          if i == 20000 then channel:send(true) end
        end
      end, started)
      await(started:receive())
      os.exit(0)
    ]]
    local count = 0
    for number in finish(child):gmatch "(%d+)\n" do
      count = count + 1
      if tonumber(number) ~= count then
        error(("line %d is %s"):format(count, number))
      end
    end
    assert.is_true(count >= 20000)
  end)

  it("a socket that another thread has not flushed is reset #threads", function()
    local listener <close> = net.listen()
    local source = [[
      job(function() await(require("evloop.net").connect(%q, %d)):write(text:rep(30)) end)
      os.exit(0)
    ]]
    local child <close> = start(source:format(listener:address()))
    local peer <close> = await(ev.timeout(listener:accept(), 60000))
    assert.matches("^evloop: %d+ bytes could not be delivered", await(child.stderr:read_all()))
    await(child:wait())
    assert.equal("ECONNRESET", helpers.failure_of(peer:read_all()).code)
  end)

  it("a child whose output nobody reads does not keep it from ending", function()
    local child <close> = start [[
      process.spawn({ "cat", stdin = "pipe", stdout = "pipe" }).stdin:write(text)
      os.exit(0)
    ]]
    assert.equal("", finish(child))
  end)

  it("a thread that is copying a child's output gets no gap in it #threads", function()
    local child <close> = start [[
      local worker = require "evloop.worker"
      local pool, started = worker.pool(1), worker.channel()
      pool:work(function(channel)
        local spawn = require("evloop.process").spawn
        local counter = spawn { "seq", 100000000, stdout = "pipe", stderr = "null" }
        spawn({ "sh", "-c", "sleep 1.3; cat >/dev/null", stdin = "pipe" }).stdin:write(text)
        channel:send(true)
        for i = 1, math.maxinteger do
          local line = await(counter.stdout:read_line())
          if tonumber(line) ~= i then
            io.stderr:write(("line %d is %s"):format(i, line))
            return
          end
          if i % 5000 == 0 then await(require("evloop").sleep(5)) end
        end
      end, started)
      await(started:receive())
      os.exit(0)
    ]]
    assert.equal("", finish(child))
  end)

  it("stderr is not held up by a stdout that is full", function()
    local child <close> = start "stdio.stdout:write(text); stdio.stderr:write(text)"
    assert.equal(SIZE, #await(ev.timeout(child.stderr:read_exactly(SIZE), 60000)))
    assert.equal(SIZE, #finish(child))
  end)
end)

describe("a stderr that nobody reads #unix", function()
  it("does not stop the loop, and gets every report later", function()
    local child <close> = start [[
      for i = 1, 300 do ev.spawn(error, ("failure %d %s"):format(i, text:sub(1, 1000)), 0) end
      print(select(2, pcall(ev.run)).code)
      await(ev.sleep(30))
      io.stdout:flush()
    ]]
    assert.equal("unobserved", await(ev.timeout(child.stdout:read_line(), 60000)))
    local count = 0
    for number in await(child.stderr:read_all()):gmatch "failure (%d+) x" do
      count = count + 1
      assert.equal(count, tonumber(number))
    end
    assert.equal(300, count)
  end)

  it("does not keep a worker from closing", function()
    local child <close> = start [[
      local pool = require("evloop.worker").pool(1)
      await(pool:work(function() end))
      ev.spawn(error, text, 0)
      pcall(ev.run)
      await(pool:close())
      await(stdio.stdout:write "closed\n")
    ]]
    assert.equal("closed", await(ev.timeout(child.stdout:read_line(), 60000)))
    assert.is_true(#await(child.stderr:read_all()) > SIZE)
  end)
end)

describe("a last flush that is stuck #unix", function()
  for _, ending in ipairs { "os.exit(0)", "" } do
    it("ends by a signal that was being watched: " .. ending, function()
      local child <close> = start([[
        watch = require("evloop.signal").watch "TERM"
        await(stdio.stderr:write "watching\n")
        stdio.stdout:write(text)
      ]] .. ending)
      await(child.stderr:read_line())
      child:kill "TERM"
      assert.same({ signal = "TERM" }, await(ev.timeout(child:wait(), 60000)))
    end)
  end
end)
