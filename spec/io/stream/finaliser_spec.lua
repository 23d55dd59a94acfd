-- Sockets and the collector. Finalisers run at any allocation, and may call the module.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local meddle = require "spec.support.meddle"
local net = require "evloop.net"
local sockets = require "spec.support.sockets"
local sys = require "sys"

local await, sleep = ev.await, ev.sleep

local function collect()
  for _ = 1, 3 do
    collectgarbage()
  end
end

describe("the collector", function()
  sockets.each_mode(function()
    it("closes sockets that are dropped #unix", function()
      collect()
      local before = sys.descriptor_count()
      await(ev.spawn(function()
        net.udp()
        net.connect(net.listen():address()):catch(function() end)
        await(sleep(5))
      end))
      collect()
      assert.equal(before, sys.descriptor_count())
    end)

    it("lets a dropped stream send its queue first", function()
      local listener <close> = net.listen()
      await(ev.spawn(function()
        await(net.connect(listener:address())):write(sockets.FLOOD)
      end))
      collect()
      local peer <close> = await(listener:accept())
      assert.equal(#sockets.FLOOD, #await(peer:read_exactly(#sockets.FLOOD)))
      collect()
      assert.is_nil(await(peer:read()))
    end)

    it("closes sockets later that their owner's finaliser has used", function()
      local listener <close> = net.listen()
      local receives = {}
      await(ev.spawn(function()
        setmetatable({ await(net.connect(listener:address())), net.udp() }, {
          __gc = function(owner)
            owner[1]:write(sockets.FLOOD)
            receives[1] = owner[2]:receive()
          end,
        })
      end))
      collect()
      local peer <close> = await(listener:accept())
      assert.is_string(await(peer:read_exactly(#sockets.FLOOD)))
      table.remove(receives):cancel()
      collect()
      assert.is_nil(await(ev.timeout(peer:read(), 5000)))
      assert.same({}, sockets.listed "udp")
    end)

    it("keeps the order of a finaliser's calls if no other call follows them", function()
      local listener <close> = net.listen()
      local function drop_owner()
        setmetatable({ await(net.connect(listener:address())) }, {
          __gc = function(owner)
            owner[1]:write "last "
            owner[1]:write "words"
          end,
        })
      end
      await(ev.spawn(drop_owner))
      await(ev.spawn(collect))
      local peer <close> = await(listener:accept())
      assert.equal("last words", await(peer:read_exactly(10)))
    end)

    it("loses and repeats no line when finalisers read and write too", function()
      local stream, peer = sockets.pair()
      local sent, seen, count, padding = 0, {}, 0, (" "):rep(20000)
      local function send()
        sent = sent + 1
        peer:write(sent, padding, "\n")
      end
      local function note(line)
        if line then
          assert(not seen[tonumber(line)], "a line came twice")
          seen[tonumber(line)], count = true, count + 1
        end
      end
      ev.run(function()
        do
          local _ <close> = meddle(function()
            send()
            stream:read_line():next(note)
          end)
          for _ = 1, 1000 do
            send()
            send()
            note(await(stream:read_line()))
            note(stream:lines()())
          end
        end
        peer:shutdown()
        assert.is_nil(await(stream:read()))
      end)
      assert.is_true(sent > 2000)
      assert.equal(sent, count)
    end)

    it("leaves only honest errors when finalisers close what is in use", function()
      local current, block, failures = {}, ("x"):rep(50000), 0
      local function converse()
        local listener <close> = net.listen()
        current[1] = listener
        current[2] = await(net.connect(listener:address()))
        current[3] = await(listener:accept())
        current[4] = net.udp()
        local client, server, udp = table.unpack(current, 2)
        for _ = 1, 2000 do
          await(client:write(block, "\n"))
          await(client:flush())
          if await(server:read_line()) ~= block then
            error { code = "eof" }
          end
          await(udp:send(block, udp:address()))
          assert(await(udp:receive()) == block)
        end
      end
      local expected = { closed = 1, eof = 1, ECONNRESET = 1, ECONNREFUSED = 1, EPIPE = 1 }
      local reports <close> = helpers.collect_reports()
      ev.run(function()
        for round = 1, 24 do
          local _ <close> = meddle(function()
            local victim = current[2 + round % 3]
            if victim then
              (round % 2 == 0 and victim.abort or victim.close)(victim)
            end
          end)
          local ok, err = pcall(converse)
          assert(ok or expected[err.code], tostring(err))
          failures = failures + (ok and 0 or 1)
          for _, handle in pairs(current) do
            (handle.abort or handle.close)(handle)
          end
          current = {}
        end
      end)
      assert.is_true(failures > 0)
      for _, report in ipairs(reports) do
        assert.truthy(expected[report.err.code])
      end
    end)
  end)
end)
