local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http_core = require "evloop.http_core"
local process = require "evloop.process"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"

local await, failure_of = ev.await, helpers.failure_of
local open_body, open_output = http_core.open_body, http_core.open_output
local body_state = http_core.body_state

local function gzip(text)
  local result = await(process.run { "gzip", "-c", input = text })
  assert(result.code == 0, result.stderr)
  return result.stdout
end

local function chunked(text, size)
  local parts = {}
  for start = 1, #text, size do
    local data = text:sub(start, start + size - 1)
    parts[#parts + 1] = ("%x\r\n"):format(#data) .. data .. "\r\n"
  end
  return table.concat(parts) .. "0\r\n\r\n"
end

local function noise(size)
  local words = {}
  for index = 1, size // 8 do
    words[index] = ("j"):pack(math.random(0))
  end
  return table.concat(words)
end

-- A body on a connection whose whole input is `text`, and the connection.
local function body_of(text, ...)
  local connection = sockets.holding(text)
  return sockets.own(open_body(connection, ...)), connection
end

-- An output, its connection, and the other end of that.
local function output_of(length)
  local connection, peer = sockets.pair()
  return sockets.own(open_output(connection, length)), connection, peer
end

local function rest_at(peer, connection)
  connection:shutdown()
  return await(peer:read_all())
end

local function expect_failure(code, words, subject)
  local err = failure_of(subject)
  assert.equal(code, err.code, tostring(err))
  assert.matches(words, tostring(err), 1, true)
end

secure.each_mode(function()
  before_each(function()
    math.randomseed(1)
  end)

  describe("waiting for input", function()
    it("takes nothing, and tells whether enough came", function()
      local stream, peer = sockets.pair()
      peer:write "abc"
      assert.is_true(await(http_core.wait(stream, 3)))
      assert.equal(3, http_core.buffered(stream))
      local more = http_core.wait(stream)
      assert.equal("timeout", failure_of(ev.timeout(http_core.wait(stream), 5)).code)
      peer:write "d"
      assert.is_true(await(more))
      peer:shutdown()
      assert.is_false(await(http_core.wait(stream)))
      assert.equal("abcd", await(stream:read_all()))
    end)
  end)

  describe("a body that is read", function()
    it("leaves what follows it to the connection", function()
      for length, text in pairs {
        [5] = "hello",
        chunked = "2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\n",
      } do
        local body, connection = body_of(text .. "next", length)
        assert.same({ false, 0 }, { body_state(body) })
        assert.equal("hello", await(body:read_all()))
        await(body:close())
        assert.same({ true, #text }, { body_state(body) })
        assert.equal("next", await(connection:read_all()))
      end
    end)

    it("may be empty, or last until the close", function()
      local connection = sockets.pair()
      local empty = sockets.own(open_body(connection, 0, 0, true))
      assert.is_true((body_state(empty)))
      assert.is_nil(await(empty:read()))
      assert.equal("all of it", await(body_of("all of it", "close"):read_all()))
    end)

    it("knows of an end that came with its last data", function()
      local body = body_of(chunked("hello", 5), "chunked")
      assert.equal("hello", await(body:read_exactly(5)))
      assert.is_true((body_state(body)))
    end)

    it("has not ended if it is closed early", function()
      local connection, peer = sockets.pair()
      local body = open_body(connection, 10)
      peer:write "half"
      assert.equal("half", await(body:read()))
      await(body:close())
      collectgarbage()
      assert.same({ false, 4 }, { body_state(body) })
    end)

    it("is the same wherever its bytes are cut", function()
      local text = noise(400) .. ("abc"):rep(2000)
      local packed = gzip(text:sub(1, 500)) .. gzip "" .. gzip(text:sub(501))
      for _, case in ipairs {
        { text, #text },
        { chunked(text, 700), "chunked" },
        { packed, #packed, true },
        { chunked(packed, 3), "chunked", true },
      } do
        local wire, connection, peer = case[1] .. "next", sockets.pair()
        local body = sockets.own(open_body(connection, case[2], #text, case[3]))
        local reading = ev.spawn(function()
          return await(body:read_all())
        end)
        local start = 1
        while start <= #wire do
          local size = math.random(#wire // 20)
          peer:write(wire:sub(start, start + size - 1))
          await(ev.sleep(0))
          start = start + size
        end
        assert.is_true(text == await(reading))
        assert.equal("next", await(connection:read_exactly(4)))
      end
    end)

    it("fails with eof if it is cut short", function()
      expect_failure("eof", "after 4 of 5 bytes", body_of("hell", 5):read_all())
      local whole = chunked("hello", 3)
      for size = 0, #whole - 1 do
        local body = body_of(whole:sub(1, size), "chunked")
        expect_failure("eof", "before its last chunk", body:read_all())
        assert.is_false((body_state(body)))
      end
    end)

    it("fails with protocol after the data that came before bad framing", function()
      local body = body_of("2\r\nhello\r\n0\r\n\r\n", "chunked")
      assert.equal("he", await(body:read()))
      expect_failure("protocol", "a chunk longer than its size", body:read())
      assert.is_false((body_state(body)))
    end)

    it("allows a padded chunk size only if it is lenient", function()
      local text = "2 \r\nhi\r\n0\r\n\r\n"
      expect_failure("protocol", "chunk size", body_of(text, "chunked"):read())
      assert.equal("hi", await(body_of(text, "chunked", nil, false, true):read_all()))
    end)

    it("may have exactly its limit, and no more", function()
      for _, case in ipairs {
        { "hello", 5 },
        { "hello", "close" },
        { chunked("hello", 2), "chunked" },
        { gzip "hello", "close", true },
      } do
        assert.equal("hello", await(body_of(case[1], case[2], 5, case[3]):read_all()))
        expect_failure(
          "limit",
          "limit of 4 bytes",
          body_of(case[1], case[2], 4, case[3]):read_all()
        )
      end
    end)

    it("does not wait for a length that is past the limit", function()
      expect_failure("limit", "limit of 4", sockets.own(open_body(sockets.pair(), 5, 4)):read())
    end)

    it("fails when its connection is reset or closed", function()
      local connection, peer = sockets.pair()
      local body = sockets.own(open_body(connection, "close"))
      peer:abort()
      assert.equal("ECONNRESET", failure_of(body:read_all()).code)
      assert.is_false((body_state(body)))

      connection = sockets.pair()
      body = sockets.own(open_body(connection, "close"))
      ev.sleep(2):next(function()
        connection:close()
      end)
      assert.equal("closed", failure_of(body:read_all()).code)
    end)
  end)

  describe("a gzip body", function()
    it("gives what it can decode before the rest has come", function()
      local connection, peer = sockets.pair()
      local body = sockets.own(open_body(connection, "close", nil, true))
      local text = ("a"):rep(500000)
      peer:write(gzip(text):sub(1, -9))
      assert.is_true(text == await(body:read_exactly(#text)))
    end)

    it("fails with eof if the gzip is cut short, however it is framed", function()
      local packed = gzip "hello" .. gzip "again"
      for _, size in ipairs { 1, 12, #packed // 2 - 1, #packed // 2 + 1, #packed - 1 } do
        local part = packed:sub(1, size)
        expect_failure("eof", "gzip is cut short", body_of(part, size, nil, true):read_all())
        expect_failure("eof", "gzip is cut short", body_of(part, "close", nil, true):read_all())
      end
    end)

    it("fails with protocol on other data, a wrong checksum, or junk after it", function()
      local packed = gzip "hello"
      local damaged = packed:sub(1, -9) .. "abcd" .. packed:sub(-4)
      for _, text in ipairs { "hello, world", damaged, packed .. "junk" } do
        expect_failure("protocol", "not valid gzip", body_of(text, #text, nil, true):read_all())
      end
    end)

    it("is not followed for ever if it gives nothing", function()
      local body = body_of(gzip(""):rep(60000), "close", 100, true)
      expect_failure("protocol", "next to no data", body:read_all())
    end)
  end)

  describe("a body that is written", function()
    it("goes in chunks, which a close or a shutdown ends once", function()
      for _, ending in ipairs { "close", "shutdown" } do
        local output, connection, peer = output_of "chunked"
        output:write "hello, world"
        await(output:flush())
        output:write ""
        output:write "!"
        assert.is_false((body_state(output)))
        await(output[ending](output))
        await(output:close())
        assert.same({ true, 13 }, { body_state(output) })
        connection:write "next"
        assert.equal("c\r\nhello, world\r\n1\r\n!\r\n0\r\n\r\nnext", rest_at(peer, connection))
      end
    end)

    it("is not ended by an abort, or by the collector", function()
      local output, connection, peer = output_of "chunked"
      output:write "hi"
      await(output:flush())
      output:abort()
      assert.is_false((body_state(output)))
      open_output(connection, "chunked")
      collectgarbage()
      collectgarbage()
      await(ev.sleep(1))
      assert.equal("2\r\nhi\r\n", rest_at(peer, connection))
    end)

    it("goes as it is with a length, or until the close", function()
      for _, length in ipairs { 5, "close" } do
        local output, connection, peer = output_of(length)
        output:write("hel", "lo")
        await(output:close())
        assert.same({ true, 5 }, { body_state(output) })
        assert.equal("hello", rest_at(peer, connection))
      end
    end)

    it("fails with more or less than its length, and never looks whole", function()
      for text, words in pairs { four = "only 4 of its 5", eleven = "longer than its length" } do
        local output, connection, peer = output_of(5)
        local closing = ev.spawn(function()
          await(output:write(text))
          await(output:close())
        end)
        expect_failure("protocol", words, closing)
        assert.is_false((body_state(output)))
        assert.is_true(#rest_at(peer, connection) < 5)
      end
    end)

    it("is held back by a peer that does not read", function()
      local output, connection = output_of "chunked"
      assert.equal("timeout", failure_of(ev.timeout(output:write(sockets.FLOOD), 30)).code)
      assert.is_true(select(2, body_state(output)) < #sockets.FLOOD)
      output:abort()
      assert.is_true(connection:abort() < 1 << 20)
    end)
  end)

  it("a large body comes back the same, plain and over TLS", function()
    local text = noise(1 << 16):rep(helpers.sanitized and 16 or 80)
    for _, pair in ipairs { sockets.pair, secure.pair } do
      local connection, peer = pair()
      for _, length in ipairs { #text, "chunked" } do
        local output = sockets.own(open_output(connection, length))
        local body = sockets.own(open_body(peer, length))
        output:write(text)
        local closing = output:close()
        assert.is_true(text == await(body:read_all()))
        await(closing)
      end
    end
  end)

  it("a body refuses bad arguments", function()
    local connection = sockets.pair()
    assert.matches("negative", failure_of(open_body, connection, -1))
    assert.matches("negative", failure_of(open_body, connection, 1, -1))
    assert.matches("invalid option", failure_of(open_output, connection, "gzip"))
    assert.matches("expected", failure_of(open_body, {}, 1, nil, true))
    assert.matches("body expected", failure_of(body_state, connection))
  end)
end)

describe("a gzip bomb", function()
  it("stops at the limit, in flat memory, while the loop takes turns", function()
    local status, stdout, stderr = helpers.run_lua(([[
      local ev, net = require "evloop", require "evloop.net"
      local run = require("evloop.process").run
      local member = ev.await(run { "gzip", "-c", input = ("\0"):rep(1 << 20) }).stdout
      local function peak_megabytes()
        local file = io.open "/proc/self/status"
        return file and file:read("a"):match "VmHWM:%%s*(%%d+)" // 1024 or 0
      end

      local listener = net.listen()
      local connection = ev.await(net.connect(listener:address()))
      local peer = ev.await(listener:accept())
      local max, measures_memory = 128 << 20, %s
      peer:write(member:rep(200))
      local body = require("evloop.http_core").open_body(connection, "close", max, true)

      local total, this_turn, most_in_a_turn, before = 0, 0, 0, peak_megabytes()
      local turns = ev.spawn(function()
        while true do
          ev.await(ev.sleep(0))
          this_turn = 0
        end
      end)
      local _, err = pcall(ev.await, ev.spawn(function()
        for data in ev.each(body, "read") do
          total, this_turn = total + #data, this_turn + #data
          most_in_a_turn = math.max(most_in_a_turn, this_turn)
        end
      end))
      turns:cancel()
      assert(total <= max and total > max - (1 << 20), total)
      assert(most_in_a_turn < 8 << 20, most_in_a_turn)
      assert(not measures_memory or peak_megabytes() - before < 32, peak_megabytes() - before)
      print(err.code)
      peer:abort()
    ]]):format(not helpers.sanitized))
    assert.same({ 0, "limit\n", "" }, { status, stdout, stderr })
  end)
end)
