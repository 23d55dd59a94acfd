-- Finalisers run at any allocation, and may call the module in the middle of another call.
local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local meddle = require "spec.support.meddle"
local sync = require "evloop.sync"

local await = ev.await

local ROUNDS = 40

describe("with finalisers that meddle,", function()
  helpers.each_mode(function()
    it("channels deliver every message, and locks keep their permits", function()
      local channel, lock, sent, received = sync.channel(1), sync.mutex(), 0, 0
      local function send()
        local _ <close> = await(lock:acquire())
        sent = sent + 1
        await(channel:send(true))
      end
      ev.spawn(function()
        while await(channel:receive()) do
          received = received + 1
        end
      end)
      ev.run(function()
        local meddler <close> = meddle(function()
          ev.spawn(send)
        end)
        while meddler.calls < ROUNDS do
          await(ev.map({ 1, 2, 3 }, send, { limit = 2 }))
        end
      end)
      channel:close()
      ev.run()
      assert.equal(sent, received)
      assert.equal("fulfilled", lock:acquire():state())
    end)

    it("a race that they look at while it gives back has its right outcome", function()
      local channel, racing = sync.channel(), nil
      ev.run(function()
        local meddler <close> = meddle(function()
          if racing and tostring(racing):find "fulfilled" then
            racing:cancel()
            ev.spawn(function()
              assert(await(racing) == "now")
            end)
          end
        end)
        while meddler.calls < ROUNDS do
          local losers = {}
          for i = 1, 200 do
            channel:send(i)
            losers[i] = channel:receive()
          end
          local all = ev.await_all { ev.promise(), table.unpack(losers) }
          all:state()
          racing = ev.race { all, "now" }
          assert(await(racing) == "now")
          for i = 1, 200 do
            assert(await(channel:receive()) == i)
          end
        end
      end)
    end)

    for _, name in ipairs { "first", "await_all", "await_all_settled" } do
      it(name .. " does not both keep a message and give it back", function()
        local channel, task, sending = sync.channel(), nil, false
        ev.run(function()
          local meddler <close> = meddle(function()
            return sending and task:cancel()
          end)
          while meddler.calls < ROUNDS do
            local combined = ev[name] { channel:receive() }:shared()
            task = ev.spawn(await, combined)
            sending = true
            channel:send "message"
            sending = false
            pcall(await, task)
            await(combined)
            local again = channel:receive()
            assert(again:state() == "pending", "the message is there twice")
            again:cancel()
          end
        end)
      end)
    end

    it("groups and maps that are listed and cancelled still wait for their children", function()
      local running = 0
      local leave = setmetatable({}, {
        __close = function()
          running = running - 1
        end,
      })
      local function child()
        running = running + 1
        local _ <close> = leave
        await(ev.sleep(0))
      end
      local function body(g)
        g:spawn(child)
        child()
      end
      ev.run(function()
        local meddler <close> = meddle(function()
          for _, handle in ipairs(debug.handles()) do
            if handle.type == "group" or handle.type == "map" then
              debug.traceback(handle.promise)
              handle.promise:cancel()
            end
          end
        end)
        while meddler.calls < ROUNDS do
          pcall(await, ev.group(body))
          pcall(await, ev.map({ 1, 2, 3 }, child, { limit = 2 }))
          assert(running == 0, "a child outlived its parent")
        end
      end)
      assert.equal(0, running)
    end)
  end)
end)
