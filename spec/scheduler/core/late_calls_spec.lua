-- A call from a finaliser that would change something is made later, as a task.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sync = require "evloop.sync"

local await = ev.await

local function in_finaliser(fn)
  local outcome
  setmetatable({}, {
    __gc = function()
      outcome = table.pack(pcall(fn))
    end,
  })
  collectgarbage()
  assert(outcome[1], outcome[2])
  return table.unpack(outcome, 2, outcome.n)
end

describe("a call from a finaliser", function()
  helpers.each_mode(function()
    helpers.each_caller(function(it)
      it("changes nothing at once, and gives a promise of its results", function()
        local promise = ev.promise()
        local call, state = in_finaliser(function()
          return promise:resolve "value", promise:state()
        end)
        assert.equal("pending", state)
        assert.equal("fulfilled", promise:state())
        assert.is_true(await(call))
      end)

      it("does not count as waiting for what it returns", function()
        local channel = sync.channel(0)
        local race = in_finaliser(function()
          channel:send "unawaited"
          channel:close()
          return ev.race { channel:receive() }
        end)
        assert.equal(1, #channel)
        assert.equal("unawaited", await(race))
      end)

      it("rejects that promise if its arguments are bad", function()
        local call = in_finaliser(function()
          return ev.race "no table"
        end)
        assert.matches("table expected", helpers.failure_of(call))
      end)

      it("is refused if it would wait, or has no later meaning", function()
        local context, channel = ev.context(), sync.channel()
        for _, call in ipairs {
          { await, ev.promise() },
          { ev.with_timeout, 1, print },
          { context.set, context, 1 },
          { channel.try_send, channel, 1 },
          { channel.try_receive, channel },
        } do
          local err = in_finaliser(function()
            return helpers.failure_of(table.unpack(call))
          end)
          assert.matches("in a finaliser", err)
        end
      end)
    end)

    local function send_four(channel)
      in_finaliser(function()
        channel:send(1)
        ev.spawn(function()
          in_finaliser(function()
            channel:send(4)
          end)
          channel:send(2)
        end)
        channel:send(3)
      end)
    end

    for when, afterwards in pairs { ["the next call"] = ev.now, ["the next turn"] = os.clock } do
      it("keeps its place among the others, if " .. when .. " makes them", function()
        local channel = sync.channel()
        ev.run(function()
          send_four(channel)
          afterwards()
        end)
        channel:close()
        local order = {}
        for message in ev.each(channel, "receive") do
          order[#order + 1] = message
        end
        assert.same({ 1, 2, 3, 4 }, order)
      end)
    end
  end)
end)
