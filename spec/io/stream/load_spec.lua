local busy = require "spec.support.busy"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local programs = require "spec.support.programs"
local sockets = require "spec.support.sockets"
local sys = require "sys"

local await = ev.await

local TRANSFER = [[
  local net, await = require "evloop.net", ev.await
  local function peak_mb()
    local status <close> = assert(io.open "/proc/self/status")
    local text = status:read "a"
    return (text:match "VmHWM:%s*(%d+)" or text:match "VmRSS:%s*(%d+)") // 1024
  end
  local filler = ("0123456789abcdef"):rep(16383)
  local listener = net.listen()
  listener:serve(function(stream)
    listener:close()
    for index = 1, MEGABYTES * 4 do
      await(stream:write(("%16d"):format(index) .. filler))
    end
  end)
  local stream <close> = await(net.connect(listener:address()))
  local before, growth = peak_mb(), 0
  for index = 1, MEGABYTES * 4 do
    assert(tonumber(await(stream:read_exactly(16))) == index)
    assert(await(stream:read_exactly(#filler)) == filler)
    if index % 64 == 1 then
      await(ev.sleep(5))
      growth = math.max(growth, peak_mb() - before)
    end
  end
  assert(await(stream:read()) == nil)
  print(growth)
]]

local CROWD = [[
  local net, await = require "evloop.net", ev.await
  assert(sys.allow_descriptors(2 * COUNT + 100))
  local listener, clients, open = net.listen(), {}, 0
  local serving = listener:serve(function(stream)
    open = open + 1
    for line in stream:lines() do stream:write(line, "\n") end
    open = open - 1
  end)
  local before = sys.descriptor_count()
  for _ = 1, COUNT // 100 do
    local batch = {}
    for index = 1, 100 do batch[index] = net.connect(listener:address()) end
    table.move(await(ev.await_all(batch)), 1, 100, #clients + 1, clients)
    await(ev.sleep(0))
  end
  local replies = {}
  for index, client in ipairs(clients) do
    client:write(index, "\n")
    replies[index] = client:read_line()
  end
  for index, reply in ipairs(await(ev.await_all(replies))) do assert(tonumber(reply) == index) end
  print(open)
  for _, client in ipairs(clients) do client:close() end
  listener:close()
  await(serving)
  print(open, sys.descriptor_count() < before + 5)
]]

local function output(constants, source, mode)
  local options = { mode = mode, timeout = 120 }
  return programs.expect_status(
    0,
    helpers.run_lua(programs.PRELUDE .. constants .. source, options)
  )
end

describe("under load,", function()
  sockets.each_mode(function(mode)
    it("a large transfer to a slow reader arrives whole, with flat memory", function()
      local constants = ("local MEGABYTES = %d"):format(helpers.sanitized and 32 or 1024)
      local growth = tonumber((output(constants, TRANSFER, mode)))
      assert.is_true(helpers.sanitized or growth < 32, growth .. " MB more memory")
    end)

    it("thousands of connections are served at once #many_descriptors", function()
      local count = ev.build.poller == "select" and 400 or helpers.sanitized and 2000 or 8000
      assert(sys.allow_descriptors(2 * count + 100))
      assert.equal(count .. "\n0\ttrue\n", (output("local COUNT = " .. count, CROWD, mode)))
    end)

    it(
      'a descriptor past FD_SETSIZE works, but select rejects with "limit" #many_descriptors',
      function()
        assert(sys.allow_descriptors(2048))
        local source = [[
        local net = require "evloop.net"
        local listener = net.listen()
        local near = ev.await(net.connect(listener:address()))
        repeat until sys.dup(0) > 1024
        local far = ev.await(listener:accept())
        local flood = ("x"):rep(24 << 20)
        for _, waiting in ipairs { far:read(), far:write(flood), net.udp():receive() } do
          local _, err = pcall(ev.await, ev.timeout(waiting, 30))
          print(err.code, err.message:find "select" ~= nil)
        end
        far:abort()
        near:abort()
      ]]
        local line = ev.build.poller == "select" and "limit\ttrue\n" or "timeout\tfalse\n"
        assert.equal(line:rep(3), (programs.output(source, mode)))
      end
    )

    it("signals that interrupt system calls disturb no transfer #unix", function()
      local source = [[
        local net, await = require "evloop.net", ev.await
        sys.handle_signal("USR1", "plain")
        local children = {}
        for index = 1, 10 do children[index] = sys.signal_later(10 * index, "USR1") end
        local listener, block = net.listen(), ("x"):rep(1 << 20)
        listener:serve(function(stream)
          listener:close()
          while await(stream:read(1)) do
            await(ev.sleep(3))
            await(stream:write(block))
          end
        end)
        local stream <close> = await(net.connect(listener:address()))
        local finish, deadline = sys.now() + 120, busy.deadline()
        repeat
          stream:write "?"
          assert(await(stream:read_exactly(#block)) == block)
        until sys.now() > (sys.signals_counted() > 0 and finish or deadline)
        for _, child in ipairs(children) do sys.waitpid(child) end
        await(stream:close())
        ev.run()
        print(sys.signals_counted() > 0)
      ]]
      assert.same({ "true\n", "" }, { programs.output(source, mode) })
    end)
  end)

  sockets.in_mode("background", function()
    it("a transfer goes on while main code spins", function()
      local stream, peer = sockets.pair()
      local received = 0
      ev.spawn(function()
        while received < #sockets.FLOOD do
          received = received + #await(peer:read())
        end
      end)
      stream:write(sockets.FLOOD)
      busy.wait(function()
        return received >= #sockets.FLOOD
      end)
      assert.equal(#sockets.FLOOD, received)
    end)
  end)
end)
