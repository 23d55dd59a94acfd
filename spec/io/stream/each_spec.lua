local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sync = require "evloop.sync"
local await, failure_of = ev.await, helpers.failure_of

local function collect(...)
  local values = {}
  for value in ev.each(...) do
    values[#values + 1] = value
  end
  return values
end

helpers.each_mode(function()
  describe("each", function()
    it("gives a channel's messages, false too, until it is closed", function()
      local channel = sync.channel(0)
      local collecting = ev.spawn(collect, channel, "receive")
      for _, message in ipairs { 1, false, "three" } do
        await(channel:send(message))
      end
      channel:close()
      assert.same({ 1, false, "three" }, await(collecting))
    end)

    it("passes its arguments to every call", function()
      local listener <close> = net.listen()
      local client <close> = await(net.connect(listener:address()))
      local server <close> = await(listener:accept())
      client:write "a;bc;"
      client:shutdown()
      assert.same({ "a", "bc" }, collect(server, "read_until", ";"))
    end)

    it("gives every value of a step", function()
      local socket <close> = net.udp()
      socket:send("ping", socket:address())
      assert.same({ "ping", socket:address() }, { ev.each(socket, "receive")() })
    end)

    it("takes nothing ahead, nor when its task is cancelled", function()
      local channel = sync.channel()
      local collecting = ev.spawn(collect, channel, "receive")
      collecting:cancel()
      assert.equal("cancelled", failure_of(await, collecting).code)
      channel:send(1)
      channel:send(2)
      assert.equal(1, ev.each(channel, "receive")())
      assert.equal(2, await(channel:receive()))
    end)

    it("raises a rejection", function()
      local socket = net.udp()
      local collecting = ev.spawn(collect, socket, "receive")
      socket:close()
      assert.equal("closed", failure_of(await, collecting).code)
    end)

    it("refuses what it cannot go over", function()
      assert.matches("object expected, got nil", failure_of(ev.each))
      assert.matches("await it first", failure_of(ev.each, ev.promise(), "read"))
      assert.matches("#2 to 'each'", failure_of(ev.each, sync.channel()))
      assert.matches("#2 to 'each'", failure_of(ev.each, sync.channel(), "read"))
    end)
  end)
end)
