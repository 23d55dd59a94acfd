local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sockets = require "spec.support.sockets"

local await, sleep = ev.await, ev.sleep
local code_of, holding, pair = sockets.code_of, sockets.holding, sockets.pair

local function lines_of(text)
  local lines = {}
  for line in holding(text):lines() do
    lines[#lines + 1] = line
  end
  return lines
end

describe("reading a stream", function()
  sockets.each_mode(function()
    it("gives what has arrived, up to the most that is asked for", function()
      local stream = holding "abcdef"
      assert.equal("ab", await(stream:read(2)))
      assert.equal("cdef", await(stream:read()))
    end)

    it("gives nil at a clean end, in every way and every time", function()
      local stream = holding ""
      assert.equal("", await(stream:read_all()))
      for _ = 1, 2 do
        assert.is_nil(await(stream:read()))
        assert.is_nil(await(stream:read_exactly(1)))
        assert.is_nil(await(stream:read_line()))
        assert.is_nil(await(stream:read_until ";"))
        assert.is_nil(await(stream:read_all()))
      end
      assert.equal("", await(stream:read_exactly(0)))
    end)

    it("searches from the first byte again when the separator is another", function()
      local stream, peer = pair()
      local function read(separator)
        return separator == "\n" and stream:read_line() or stream:read_until(separator)
      end
      local separators = { "\n", ";", "<>", "<=", "<>>" }
      for _, absent in ipairs(separators) do
        for _, present in ipairs(separators) do
          if not present:find(absent, 1, true) then
            peer:write("-first" .. present .. "rest")
            assert.equal("-", await(stream:read(1)))
            assert.equal("timeout", code_of(ev.timeout(read(absent), 0)))
            assert.equal("first", await(read(present)))
            assert.equal("rest", await(stream:read_exactly(4)))
          end
        end
      end
    end)

    it("finds a separator that arrives between retries, byte by byte", function()
      local stream, peer = pair()
      for byte in ("aaaaa"):gmatch "." do
        peer:write(byte)
        assert.equal("timeout", code_of(ev.timeout(stream:read_until "aaab", 1)))
      end
      peer:write "b"
      assert.equal("aa", await(stream:read_until "aaab"))
    end)

    it('rejects with "eof" when it is cut short, and keeps the bytes', function()
      local stream = holding "a--b-"
      assert.equal("a", await(stream:read_until "--"))
      assert.equal("eof", code_of(stream:read_until "--"))
      assert.equal("eof", code_of(stream:read_exactly(3)))
      assert.equal("b-", await(stream:read_exactly(2)))
    end)

    it("gives the same lines with CRLF, and without a last newline", function()
      for _, text in ipairs { "a\n\nb\n", "a\r\n\r\nb\r\n", "a\n\r\nb" } do
        assert.same({ "a", "", "b" }, lines_of(text))
      end
    end)

    it("keeps every other byte of a line", function()
      assert.same({ "\0\255\r \r", "\r" }, lines_of "\0\255\r \r\r\n\r")
    end)

    it('rejects with "limit" past a limit, and keeps the bytes', function()
      local stream = holding "12345\r\nrest"
      assert.equal("limit", code_of(stream:read_line(4)))
      assert.equal("limit", code_of(stream:lines(4)))
      assert.equal("limit", code_of(stream:read_until("\r\n", 4)))
      assert.equal("12345", await(stream:read_line(5)))
      assert.equal("limit", code_of(stream:read_all(3)))
      assert.equal("rest", await(stream:read_all(4)))
    end)

    it("does not wait for the end of a line that is past the default limit", function()
      local stream, peer = pair()
      peer:write(sockets.FLOOD)
      local err = helpers.failure_of(stream:read_line())
      assert.equal("a line is longer than the limit of 16777216 bytes", err.message)
    end)

    it("serves readers in the order of their calls", function()
      local stream = holding "one\ntwo\n"
      local first, second = stream:read_line(), stream:read_line()
      assert.equal("two", await(second))
      assert.equal("one", await(first))
    end)

    it("leaves the bytes of a read that timed out to the next reader", function()
      local stream, peer = pair()
      peer:write "ab;c"
      local line = stream:read_line()
      assert.equal("timeout", code_of(ev.timeout(line, 20)))
      assert.equal("ab", await(stream:read_until ";"))
      peer:write "d\n"
      assert.equal("cd", await(line))
    end)

    it("serves the next reader from the buffer when the first steps out of line", function()
      local stream, peer = pair()
      peer:write "abc"
      local greedy = sockets.waiter(ev.timeout(stream:read_exactly(4), 20))
      assert.equal("abc", await(stream:read_exactly(3)))
      assert.equal("timeout", await(greedy))
    end)

    it("takes nothing for the loser of a race", function()
      local streams = { holding "one", holding "two" }
      await(sleep(10))
      local winner, text = await(ev.first { streams[1]:read(), streams[2]:read() })
      assert.equal(winner == 1 and "one" or "two", text)
      assert.equal(winner == 1 and "two" or "one", await(streams[3 - winner]:read()))
    end)

    it("keeps no more memory than its unread bytes need, after a long line", function()
      local heap_bytes = require("sys").heap_bytes
      local stream, peer = pair()
      local function heap()
        collectgarbage()
        collectgarbage()
        return heap_bytes and heap_bytes() or 0 -- not every C library tells
      end
      local before = heap()
      peer:write(sockets.FLOOD, "\n" .. ("y"):rep(2000))
      assert.equal(#sockets.FLOOD, #await(stream:read_line(#sockets.FLOOD)))
      await(peer:flush())
      await(sleep(1))
      assert.is_true(heap() - before < #sockets.FLOOD / 2)
      assert.equal(("y"):rep(2000), await(stream:read_exactly(2000)))
    end)

    it("gives what was buffered before a reset, and the error from then on #unix", function()
      local stream, peer = pair()
      peer:write "ab"
      assert.equal("a", await(stream:read(1)))
      sockets.reset(stream, peer)
      assert.equal("ECONNRESET", code_of(stream:read_all()))
      assert.equal("b", await(stream:read()))
      assert.equal("ECONNRESET", code_of(stream:read()))
    end)

    it("does not take a reset for a clean end after a write has met it", function()
      local stream, peer = pair()
      sockets.reset(stream, peer)
      stream:write "late"
      assert.equal("ECONNRESET", code_of(stream:flush()))
      assert.equal("ECONNRESET", code_of(stream:read()))
    end)

    it("keeps the loop alive only while it is awaited, and not once unref'd", function()
      local stream = pair()
      local reading = stream:read()
      assert.is_false((ev.step()))
      sockets.waiter(reading)
      assert.is_true((ev.step()))
      assert.equal(stream, stream:unref())
      assert.is_false((ev.step()))
    end)

    it("goes on under virtual time, however much it takes at one go", function()
      local stream, peer = pair()
      peer:write(sockets.FLOOD)
      peer:shutdown()
      assert.equal(#sockets.FLOOD, #debug.virtual_time(await, stream:read_all()))
    end)

    local iterators = setmetatable({}, { __mode = "k" })
    for way, read in pairs {
      read = function(stream)
        return await(stream:read(16))
      end,
      ["one iterator"] = function(stream)
        iterators[stream] = iterators[stream] or stream:lines()
        return iterators[stream]()
      end,
      lines = function(stream)
        return stream:lines()()
      end,
    } do
      it(("lets a 10 ms timer run beside an always-ready peer (%s)"):format(way), function()
        local stream, peer = pair()
        peer:write(("x\n"):rep(12 << 20))
        peer:shutdown()
        local ticks = 0
        ev.spawn(function()
          for _ = 1, 3 do
            await(sleep(10))
            ticks = ticks + 1
          end
        end)
        await(ev.spawn(function()
          while ticks < 3 do
            assert(read(stream), "the timer was starved")
          end
        end))
        assert.equal(3, ticks)
      end)
    end

    it("raises at once on bad arguments", function()
      local stream = pair()
      assert.matches("number of bytes", helpers.failure_of(stream.read, stream, 0))
      assert.matches("number of bytes", helpers.failure_of(stream.read_line, stream, -1))
      assert.matches("number expected", helpers.failure_of(stream.read_exactly, stream))
      assert.matches("separator is empty", helpers.failure_of(stream.read_until, stream, ""))
      assert.matches("stream expected", helpers.failure_of(stream.read, {}))
    end)
  end)
end)
