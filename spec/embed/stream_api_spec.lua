-- evloop.h's API for streams, through spec/support/framing.c.
local ev = require "evloop"
local framing = require "framing"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local model = require "spec.support.piping"
local net = require "evloop.net"
local programs = require "spec.support.programs"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local sync = require "evloop.sync"

local await, sleep, failure_of = ev.await, ev.sleep, helpers.failure_of
local code_of, own, pair, waiter = sockets.code_of, sockets.own, sockets.pair, sockets.waiter

local TEXT = model.TEXT:sub(1, 3 << 20)

local function frames(stream, mode)
  return own(framing.frames(stream, mode))
end

local function collect()
  for _ = 1, 4 do
    collectgarbage()
  end
end

describe("a C module #unix", function()
  sockets.each_mode(function()
    it("waits for bytes without taking them, and consumes some", function()
      local near, far = pair()
      local waiting = waiter(framing.wait(5, near))
      far:write "ab\n"
      await(sleep(10))
      assert.equal("pending", waiting:state())
      far:write "cd\nef"
      far:shutdown()
      assert.is_true(await(waiting))
      assert.is_false(await(framing.wait(9, near)))
      assert.equal("ab\ncd\nef", framing.peek(near))
      framing.consume(3, near)
      assert.equal("cd", await(near:read_line()))
      framing.consume(100, near)
      assert.equal("", await(near:read_all()))
    end)

    it("feeds those who wait on a channel, until its parser declines or nobody waits", function()
      for _, rest in ipairs { "\0", "\3ab", "\1c" } do
        local near, far = pair()
        local channel = sync.channel()
        local feeding = waiter(framing.feed(channel, near))
        local first, second = ev.spawn(await, channel:receive()), ev.spawn(await, channel:receive())
        local third = rest ~= "\1c" and waiter(channel:receive())
        collect()
        far:write "\1a"
        assert.same({ "a", 1 }, { await(first) })
        assert.equal("pending", feeding:state())
        far:write("\2bb" .. rest)
        assert.same({ "bb", 2 }, { await(second) })
        assert.is_true(await(feeding))
        assert.equal(rest, framing.peek(near))
        channel:close()
        assert.is_falsy(third and await(third))
      end
    end)

    it("loses no message that it has fed to a combinator which fails", function()
      local near, far = pair()
      local channel, failing = sync.channel(), ev.promise()
      local feeding = waiter(framing.feed(channel, near))
      local all = waiter(ev.await_all { channel:receive(), channel:receive(), failing })
      local last = waiter(channel:receive())
      far:write "\1a\1b\1c"
      assert.equal("c", (await(last)))
      failing:reject { code = "no" }
      assert.equal("no", await(all))
      assert.same({ "a", 1 }, { channel:try_receive() })
      assert.same({ "b", 2 }, { await(channel:receive()) })
      far:shutdown()
      assert.is_false(await(feeding))
    end)

    it("feeds only a channel", function()
      local near = pair()
      for _, other in ipairs { {}, near, io.stdout, sync.mutex() } do
        assert.matches("channel expected", failure_of(framing.feed, other, near))
      end
    end)

    it("has its wait rejected as a read is", function()
      local near, far = pair()
      local waiting = waiter(framing.wait(1, near))
      far:abort()
      assert.equal("ECONNRESET", await(waiting))
      near:abort()
      assert.equal("closed", code_of(framing.wait(1, near)))
    end)

    it("consumes bytes that were given back, and loses nothing to a race", function()
      local stream = sockets.holding "one\ntwo\n"
      local never = ev.promise()
      assert.equal(
        "timeout",
        code_of(ev.timeout(ev.await_all { stream:read_line(), framing.wait(1, stream), never }, 20))
      )
      framing.consume(2, stream)
      assert.equal("e\ntwo\n", await(stream:read_all()))
    end)

    it("writes pieces and a tail in order, with back-pressure", function()
      local near, far = pair()
      framing.write("a", "", nil, near)
      local writing = framing.write(TEXT, "b", sockets.FLOOD, near)
      assert.equal("pending", writing:state())
      near:shutdown()
      assert.is_true("a" .. TEXT .. "b" .. sockets.FLOOD == await(far:read_all()))
      await(writing)
      assert.equal("closed", code_of(framing.write("a", "b", nil, near)))
    end)

    it("is refused what is no stream, and any stream in a finaliser", function()
      local near, before, err = pair(), framing.live(), nil
      assert.matches("stream expected", failure_of(framing.wait, 1, io.stdout))
      assert.matches("stream expected", failure_of(framing.frames, {}, "r"))
      setmetatable({}, {
        __gc = function()
          err = failure_of(framing.frames, near, "r")
        end,
      })
      collect()
      assert.matches("in a finaliser", err)
      assert.equal(before, framing.live())
    end)

    it(
      "keeps what it peeks at while a resurrected stream is finalised",
      helpers.in_task(function()
        local listener <close> = net.listen()
        local found
        await(ev.spawn(function()
          local near = await(net.connect(listener:address()))
          own(await(listener:accept())):write "kept"
          await(framing.wait(4, near))
          setmetatable({ near }, {
            __gc = function(owner)
              found = owner[1]
            end,
          })
        end))
        repeat
          await(sleep(0))
          collectgarbage()
        until found
        assert.equal("kept", framing.peek(own(found)))
      end)
    )

    it("puts a layer into a socket", function()
      local near, far = pair()
      assert.equal(near, await(framing.limit(near, 3)))
      assert.equal(3, framing.left(near))
      far:write "abcdef"
      near:write "reply\n"
      assert.equal("abc", await(near:read_all()))
      assert.equal("reply", await(far:read_line()))
      assert.is_nil((framing.left(far)))
    end)
  end)
end)

describe("a stream on top of another #unix", function()
  teardown(model.remove_files)

  local function carries_a_body(near, far)
    local source, output = model.FILE.source(TEXT), frames(near, "w")
    local sending = ev.spawn(function()
      await(source:pipe_to(output))
      await(output:close())
      near:write(TEXT, "next\n")
    end)
    local sink, contents = model.FILE.sink()
    assert.equal(#TEXT, await(frames(far, "r"):pipe_to(sink)))
    assert.is_true(TEXT == contents())
    assert.is_true(TEXT == await(own(framing.counted(far, #TEXT)):read_all()))
    assert.equal("next", await(far:read_line()))
    await(sending)
  end

  secure.each_mode(function()
    it("pipes in both directions, and leaves what follows", function()
      carries_a_body(pair())
    end)

    it("does so over TLS", function()
      carries_a_body(secure.pair())
    end)

    it("does so over others of its kind", function()
      local near, far = pair()
      carries_a_body(frames(near, "w"), frames(far, "r"))
      assert.matches(
        "at most 16",
        failure_of(function()
          while true do
            far = frames(far, "r")
          end
        end)
      )
    end)

    it("works on files", function()
      local path = helpers.temporary_path()
      local file = own(await(fs.open(path, "w")))
      local output = frames(file, "w")
      output:write(TEXT)
      await(output:close())
      await(file:close())
      assert.is_true(TEXT == await(frames(own(await(fs.open(path))), "r"):read_all()))
      os.remove(path)
    end)

    it("holds a writer back while the peer takes nothing", function()
      local near, far = pair()
      local output = frames(near, "w")
      local writing = waiter(output:write(sockets.FLOOD))
      await(sleep(30))
      assert.equal("pending", writing:state())
      assert.is_true(output:bytes_written() < near:bytes_written() + (256 << 10))
      output:shutdown()
      assert.equal(#sockets.FLOOD, #await(frames(far, "r"):read_all()))
      await(output:close())
      await(near:shutdown())
      assert.is_nil(await(far:read()))
    end)

    it("shares the input with a wait beneath", function()
      local near, far = pair()
      local watching = waiter(framing.wait(100, near))
      local reading = waiter(frames(near, "r"):read_all())
      far:write "\3a"
      await(sleep(5))
      far:write "bc\0"
      assert.equal("abc", await(reading))
      far:shutdown()
      assert.is_false(await(watching))
    end)

    it("gives its layer's errors, and those from beneath", function()
      assert.equal("eof", code_of(frames(sockets.holding "\3abc\2a", "r"):read_all()))
      local near, far = pair()
      local reading = waiter(frames(near, "r"):read())
      far:abort()
      assert.equal("ECONNRESET", await(reading))
    end)

    it("reports a failure to write only once", function()
      local reports <close> = helpers.collect_reports()
      local near, far = pair()
      local writing = waiter(frames(near, "w"):write(sockets.FLOOD))
      await(far:read())
      far:abort()
      assert.matches("^E", await(writing))
      ev.run()
      assert.equal(0, #reports)
    end)

    for _, ending in ipairs { "close", "abort" } do
      it("fails at the " .. ending .. " of the one beneath", function()
        local near = pair()
        local stream = frames(near, "rw")
        local reading, writing = waiter(stream:read()), waiter(stream:write(sockets.FLOOD))
        await(sleep(5))
        near[ending](near)
        assert.equal("closed", await(reading))
        assert.equal("closed", await(writing))
        assert.equal("closed", code_of(frames(near, "r"):read()))
      end)

      it("leaves the one beneath open at its own " .. ending, function()
        local near, far = pair()
        local stream, before = frames(near, "rw"), framing.live()
        local reading = waiter(stream:read())
        stream:write "a"
        await(stream:flush())
        stream[ending](stream)
        assert.equal("closed", await(reading))
        assert.equal(before - 1, framing.live())
        near:write "\n"
        assert.equal(ending == "close" and "\1a\0" or "\1a", await(far:read_line()))
      end)
    end

    it("keeps the one beneath from moving, and has no descriptor", function()
      local channel, near = require("evloop.worker").channel(1), pair()
      local stream = frames(near, "rw")
      assert.matches("on top of it", tostring(failure_of(channel.try_send, channel, near)))
      assert.matches(
        "not a two%-way socket",
        tostring(failure_of(channel.try_send, channel, stream))
      )
      assert.matches("no descriptor", failure_of(stream.fd, stream))
      stream:abort()
      assert.is_true(channel:try_send(near))
      own(await(channel:receive()))
      channel:close()
    end)

    it("keeps the one beneath alive, and is collected with it", function()
      local listener <close> = net.listen()
      local before, held = framing.live(), {}
      await(ev.spawn(function()
        held[1] = framing.frames(await(net.connect(listener:address())), "w")
      end))
      collect()
      await(ev.spawn(function()
        table.remove(held):write "a"
      end))
      local far = own(await(listener:accept()))
      assert.equal("\1a", await(far:read_exactly(2)))
      collect()
      assert.is_nil(await(far:read()))
      assert.equal(before, framing.live())
    end)
  end)

  for _, last in ipairs { "", "os.exit(0)", "os.exit(0, true)" } do
    it(("delivers its queue when a script ends with %q"):format(last), function()
      local output = programs.output([[
        local stream = require("framing").frames(require("evloop.stdio").stdout, "w")
        ev.spawn(function()
          stream:write(("x"):rep(255 * 4000))
          stream:close()
          ]] .. last .. [[
        end)]])
      local parts, at = {}, 1
      while output:byte(at) ~= 0 do
        parts[#parts + 1], at = string.unpack("s1", output, at)
      end
      assert.is_true(("x"):rep(255 * 4000) == table.concat(parts))
    end)
  end
end)
