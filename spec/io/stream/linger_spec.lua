-- A peer that is still sending gets all that was written before a close.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"
local system = require "spec.support.system"

local await, sleep, pair = ev.await, ev.sleep, sockets.pair

-- The system takes all of it, but cannot deliver it before the peer reads.
local REPLY = ("r"):rep(600000)

describe("closing a stream with unread input", function()
  sockets.each_mode(function()
    for kind, needs in pairs { TCP = "", Unix = " #unix" } do
      it("ends a " .. kind .. " peer's input cleanly" .. needs, function()
        local peer, stream = pair(kind == "Unix" and { path = sockets.free_path() } or nil)
        await(peer:write "never read")
        await(sleep(20))
        stream:write "reply"
        await(stream:close())
        await(sleep(20))
        assert.equal("reply", await(peer:read_all()))
      end)
    end

    for _, when in ipairs { "before", "after" } do
      it("delivers a large reply to a peer that sends " .. when .. " the close", function()
        local peer, stream = pair()
        if when == "before" then
          await(peer:write "never read")
        end
        stream:write(REPLY)
        await(stream:close())
        await(peer:write(REPLY:rep(12)))
        await(peer:flush())
        assert.is_true(REPLY == await(peer:read_all()))
        if helpers.windows then -- it does not tell when all has been delivered
          await(peer:close())
        end
        system.eventually(function()
          return #sockets.listed "closing socket" == 0
        end)
      end)
    end

    it("does not hold virtual time back meanwhile", function()
      local stream, peer = sockets.pair()
      stream:write(REPLY)
      await(stream:close())
      local steps = 0
      require("evloop.debug").virtual_time(function()
        local later = ev.spawn(await, sleep(600e3))
        while later:state() == "pending" do
          steps = steps + 1
          ev.step()
        end
      end)
      assert.is_true(steps < 1000)
      assert.is_true(REPLY == await(peer:read_all()))
    end)

    it("delivers it even if the script then ends #unix", function()
      for _, ending in ipairs { "", "os.exit(0)" } do
        local listener <close> = net.listen()
        local source = ([[
          local ev = require "evloop"
          local stream = ev.await(require("evloop.net").connect(%q, %d))
          ev.await(ev.sleep(100))
          stream:write(("r"):rep(600000))
        ]]):format(listener:address()) .. ending
        local child = require("evloop.process").run { os.getenv "EVLOOP_LUA", "-e", source }
        local peer <close> = await(listener:accept())
        await(peer:write "never read")
        await(sleep(300))
        assert.is_true(REPLY == await(peer:read_all()))
        assert.same({ code = 0, stdout = "", stderr = "" }, await(child))
      end
    end)
  end)
end)
