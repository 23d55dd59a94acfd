-- What an await_all has taken from streams and sockets, when it then fails.
local ev = require "evloop"
local meddle = require "spec.support.meddle"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"

local await, code_of, holding, own = ev.await, sockets.code_of, sockets.holding, sockets.own

-- Waits until the inputs have all been fulfilled, calls `meanwhile`, and then fails the await_all.
local function take_and_fail(inputs, meanwhile)
  local failing = ev.promise()
  local waiting = sockets.waiter(ev.await_all { ev.await_all(inputs), failing })
  await(ev.sleep(50))
  if meanwhile then
    meanwhile()
  end
  failing:reject { code = "planned" }
  assert.equal("planned", await(waiting))
end

describe("an await_all that fails", function()
  sockets.each_mode(function()
    it("leaves a stream's bytes as they were, however they were read", function()
      local text = "crlf\r\nlf\nup to--four" .. ("x"):rep(200000) .. "\nlast"
      local s = holding(text)
      take_and_fail {
        s:read_line(),
        s:read_line(),
        s:read_until "--",
        s:read_exactly(4),
        s:read(2),
        s:read_line(),
        s:read_line(),
        s:read_all(),
      }
      assert.is_true(text == await(s:read_all()))
      assert.is_nil(await(s:read_all()))
    end)

    it("leaves an empty input to be read as one", function()
      local stream = holding ""
      take_and_fail { stream:read_all() }
      assert.equal("", await(stream:read_all()))
    end)

    it("loses no line of one peer while another is late", function()
      local prompt, late = holding "one\ntwo\n", sockets.pair()
      local both = ev.await_all { prompt:read_line(), late:read_line() }
      assert.equal("timeout", code_of(ev.timeout(both, 30)))
      assert.equal("one", await(prompt:read_line()))
    end)

    it("gives a line back though another read has overtaken it", function()
      local stream = holding "one\ntwo\nthree\n"
      local first = stream:read_line()
      take_and_fail({ first }, function()
        assert.equal("two", stream:lines()())
      end)
      assert.same({ "one", "three" }, { await(stream:read_line()), await(first) })
    end)

    it("keeps the order of bytes that come back at different times", function()
      local stream, gates, waiters = holding "aabbccdd", {}, {}
      local function take(name, size)
        gates[name] = ev.promise()
        waiters[name] = sockets.waiter(ev.await_all { stream:read_exactly(size), gates[name] })
        await(ev.sleep(5))
      end
      local function give_back(name)
        gates[name]:reject { code = "planned" }
        assert.equal("planned", await(waiters[name]))
      end
      assert.equal("limit", code_of(stream:read_all(7))) -- now it is all in the buffer
      take("a", 2)
      take("b", 2)
      give_back "a"
      take("a and c", 4)
      give_back "a and c"
      give_back "b"
      assert.equal("aabbccdd", await(stream:read_all()))
    end)

    it("gives the first line to a read that is waiting", function()
      local stream, peer = sockets.pair()
      local waiting
      peer:write "one\ntwo\n"
      take_and_fail({ stream:read_line(), stream:read_line() }, function()
        waiting = sockets.waiter(stream:read_line())
      end)
      assert.equal("one", await(waiting))
      assert.equal("two", await(stream:read_line()))
    end)

    it("loses no line to inner ones that are left unfinished", function()
      local stream = holding "one\ntwo\n"
      local function stuck()
        return ev.await_all { stream:read_line(), ev.promise() }
      end
      take_and_fail { stuck(), stuck() }
      assert.equal("one\ntwo\n", await(stream:read_all()))
    end)

    it("loses no byte when a finaliser ends it during another read", function()
      local long = sockets.FLOOD
      local stream, failing = holding("one\n" .. long), ev.promise()
      local first = stream:read_line()
      local waiting = sockets.waiter(ev.await_all { first, failing })
      assert.equal("limit", code_of(stream:read_all(#long - 1))) -- now it is all in the buffer
      local rest = stream:read_exactly(#long)
      local armed = false
      local _ <close> = meddle(function()
        return armed and failing:reject { code = "planned" }
      end)
      collectgarbage()
      armed = true
      local text = await(rest)
      failing:reject { code = "planned" }
      assert.equal("planned", await(waiting))
      text = text .. (await(stream:read_all()) or "")
      assert.is_true(text == "one\n" .. long or text == long .. "one\n")
    end)

    it("gives connections back to their listener, in order", function()
      local listener = own(net.listen())
      sockets.dial(listener):write "a"
      sockets.dial(listener):write "b"
      take_and_fail { listener:accept(), listener:accept() }
      for _, expected in ipairs { "a", "b" } do
        assert.equal(expected, await(own(await(listener:accept())):read()))
      end
    end)

    it("leaves no connection open when the listener is then closed #unix", function()
      local listener = own(net.listen())
      local client = sockets.dial(listener)
      take_and_fail { listener:accept() }
      listener:close()
      assert.equal("ECONNRESET", sockets.code_of(ev.timeout(client:read(), 5000)))
    end)

    it("gives a datagram back, with its sender", function()
      local receiver, sender = own(net.udp()), own(net.udp())
      await(sender:send("datagram", receiver:address()))
      take_and_fail { receiver:receive() }
      assert.same({ "datagram", sender:address() }, { await(receiver:receive()) })
    end)
  end)
end)
