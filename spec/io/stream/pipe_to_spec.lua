local ev = require "evloop"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local model = require "spec.support.piping"
local process = require "evloop.process"
local sockets = require "spec.support.sockets"

local await, failure_of, pair = ev.await, helpers.failure_of, sockets.pair

local TEXT, TCP, FILE, check_every_pair = model.TEXT, model.TCP, model.FILE, model.check_every_pair

local function cat(children)
  local child = process.spawn { "cat", stdin = "pipe", stdout = "pipe" }
  children[#children + 1] = child
  return child.stdin, child.stdout
end

-- Returns the promise once the destination, whose peer does not read, takes no more.
local function stalled(source, destination)
  local piping = source:pipe_to(destination)
  repeat
    local before = destination:bytes_written()
    await(ev.sleep(15))
  until before > 0 and before == destination:bytes_written()
  assert.equal("pending", piping:state())
  return piping
end

teardown(model.remove_files)

sockets.each_mode(function()
  describe("pipe_to", function()
    helpers.each_caller(function(it)
      it("keeps bytes in order among reads, writes and cancellations", function()
        check_every_pair { TCP, FILE }
      end)
    end)

    it("does so with Unix sockets and pipes #unix", function()
      local unix = model.connections(function()
        return pair { path = sockets.free_path() }
      end)
      local children = {}
      local pipe = {
        source = function(text)
          local input, output = cat(children)
          return model.connection_source(text, output, input)
        end,
        sink = function()
          return model.connection_sink(cat(children))
        end,
      }
      check_every_pair({ TCP, FILE, unix }, unix)
      check_every_pair({ TCP, FILE, unix, pipe }, pipe)
      for _, child in ipairs(children) do
        await(child:close())
      end
    end)

    it("serves every source that waits for one full destination", function()
      local destination, peer = pair()
      local filler, pipings = ("-"):rep(8 << 20), {}
      destination:write(filler)
      for index = 1, 9 do
        pipings[index] = sockets.holding(tostring(index)):pipe_to(destination)
      end
      local all = ev.await_all(pipings)
      await(peer:read_exactly(#filler))
      local digits = { await(peer:read_exactly(9)):byte(1, -1) }
      table.sort(digits)
      assert.equal("123456789", string.char(table.unpack(digits)))
      await(all)
    end)

    for name, kind in pairs { socket = TCP, file = FILE } do
      it("holds a " .. name .. " back, and loses nothing when it times out #unix", function()
        local source, destination, peer = kind.source(TEXT), pair()
        local piping = stalled(source, destination)
        local timeout = failure_of(ev.timeout(piping, 1))
        local err = failure_of(piping)
        assert.same({ "timeout", err.count }, { timeout.code, timeout.count })
        assert.equal("cancelled", err.code)
        assert.is_true(err.count - destination:bytes_written() <= 1 << 20)
        destination:shutdown()
        assert.is_true(await(peer:read_all()) == TEXT:sub(1, err.count))
        assert.is_true(await(source:read_all()) == TEXT:sub(err.count + 1))
      end)

      it("gives back to a " .. name .. " what a broken destination drops #unix", function()
        for _, code in ipairs { "closed", "ECONNRESET" } do
          local source, destination, peer = kind.source(TEXT), pair()
          local piping = stalled(source, destination)
          local broken = code == "closed" and destination or peer
          broken:abort()
          local err = failure_of(piping)
          assert.equal(code, err.code)
          assert.equal(destination:bytes_written(), err.count)
          assert.is_true(await(source:read_all()) == TEXT:sub(err.count + 1))
        end
      end)
    end

    it("follows a file whose size changes while the destination is full #linux", function()
      for _, size in ipairs { #TEXT - 100001, #TEXT + 100001 } do
        local path, text = model.new_path(), (TEXT .. ("\0"):rep(100001)):sub(1, size)
        await(fs.write_file(path, TEXT))
        local source <close> = await(fs.open(path))
        local destination, peer = pair()
        local piping = stalled(source, destination)
        assert.equal(0, await(process.run { "truncate", "-s", tostring(size), path }).code)
        assert.is_true(await(peer:read_exactly(size)) == text)
        assert.equal(size, await(piping))
      end
    end)

    it("sends a file of which only parts are in memory #linux", function()
      local path = model.new_path()
      await(fs.write_file(path, TEXT)) -- It syncs, and only clean pages can be dropped.
      for _, mebibyte in ipairs { 2, 8 } do
        local drop =
          { "dd", "if=" .. path, "iflag=nocache", "bs=1M", "count=2", "skip=" .. mebibyte }
        drop[#drop + 1] = "of=/dev/null"
        assert.equal(0, await(process.run(drop)).code)
      end
      local source <close> = await(fs.open(path))
      local destination, finish = TCP.sink()
      assert.equal(#TEXT, await(source:pipe_to(destination)))
      assert.is_true(finish() == TEXT)
    end)

    it("lets a write through meanwhile, and ends when either stream does", function()
      for _, method in ipairs { "close", "abort" } do
        for side = 1, 2 do
          local source, sender = pair()
          local destination, peer = pair()
          local piping = source:pipe_to(destination)
          sender:write "one"
          assert.equal("one", await(peer:read_exactly(3)))
          destination:write "two"
          sender:write "three"
          assert.equal("twothree", await(peer:read_exactly(8)))
          local stream = side == 1 and source or destination
          stream[method](stream)
          local err = failure_of(piping)
          assert.same({ "closed", 8 }, { err.code, err.count })
        end
      end
    end)

    it("says how far it got when the source fails #unix", function()
      local source, sender = pair()
      local destination, peer = pair()
      local piping = ev.spawn(pcall, await, source:pipe_to(destination))
      sender:write "half"
      await(peer:read_exactly(4))
      sender:abort()
      local _, err = await(piping)
      assert.same({ "ECONNRESET", 4 }, { err.code, err.count })
    end)

    it("stops at an end that comes before the count, and at once for 0", function()
      local source, destination = sockets.holding "short", pair()
      assert.equal(0, await(source:pipe_to(destination, 0)))
      assert.equal(5, await(source:pipe_to(destination, 100)))
    end)

    it("is cancelled with its task, and a cancellation is no failure of a waiter's", function()
      local source, destination = pair()
      local piping
      local task = ev.spawn(function()
        piping = source:pipe_to(destination)
        await(piping)
      end)
      await(ev.sleep(1))
      task:cancel()
      assert.equal("cancelled", failure_of(task).code)
      assert.equal(0, failure_of(piping).count)
      piping = source:pipe_to(destination)
      ev.spawn(await, piping)
      await(ev.sleep(1))
      piping:cancel()
      await(ev.sleep(1))
    end)

    it("tells with_timeout how far it got", function()
      local source, sender = pair()
      sender:write "abcd"
      await(source:read_exactly(1))
      local err = failure_of(ev.with_timeout, 20, function()
        await(source:pipe_to(source))
      end)
      assert.same({ "timeout", 3 }, { err.code, err.count })
    end)

    it("refuses bad arguments", function()
      local stream, file = pair(), FILE.source ""
      assert.error_matches(function()
        stream:pipe_to(file)
      end, "only for reading")
      assert.error_matches(function()
        stream:pipe_to(io.stdout)
      end, "stream expected")
      assert.error_matches(function()
        stream:pipe_to(stream, -1)
      end, "the number of bytes")
    end)
  end)
end)

describe("pipe_to #unix", function()
  it("joins standard streams, and keeps the script alive without being awaited", function()
    local text = TEXT:sub(1, 500000)
    local script = 'local stdio = require "evloop.stdio"; stdio.stdin:pipe_to(stdio.stdout); '
      .. 'require("evloop").run()'
    local result =
      await(process.run({ os.getenv "EVLOOP_LUA" or "lua5.4", "-e", script, input = text }))
    assert.equal("", result.stderr)
    assert.is_true(result.stdout == text)
  end)
end)
