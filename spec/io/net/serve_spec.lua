local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local programs = require "spec.support.programs"
local sockets = require "spec.support.sockets"

local await, sleep = ev.await, ev.sleep
local code_of, dial = sockets.code_of, sockets.dial

local function echo(stream)
  for line in stream:lines() do
    assert(line ~= "fail", "the handler failed")
    stream:write(line, "\n")
  end
end

local function ask(stream, line)
  stream:write(line, "\n")
  return await(stream:read_line())
end

describe("serve", function()
  sockets.each_mode(function(mode)
    it("closes each connection when its handler ends, or the promise that it returns", function()
      local listener <close> = net.listen()
      listener:serve(ev.async(function(stream)
        await(sleep(5))
        stream:write "bye"
      end))
      assert.equal("bye", await(dial(listener):read_all()))
    end)

    it("reports a handler's failure, and goes on", function()
      local reports <close> = helpers.collect_reports()
      local listener = net.listen()
      local serving = listener:serve(echo)
      local bystander = dial(listener)
      assert.is_nil(ask(dial(listener), "fail"))
      assert.equal("one", ask(bystander, "one"))
      assert.equal("two", ask(dial(listener), "two"))
      serving:cancel()
      ev.run()
      assert.equal(1, #reports)
      assert.matches("the handler failed", reports[1].err)
    end)

    for name, handler in pairs {
      ["while it is read from"] = function(stream)
        await(stream:read_all())
      end,
      ["in the middle of a message"] = function(stream)
        await(stream:read_exactly(100))
      end,
      ["while it is written to"] = function(stream)
        await(stream:write(sockets.FLOOD))
      end,
      ["during a write that nobody awaits"] = function(stream)
        stream:write(sockets.FLOOD)
        await(sleep(30))
      end,
      ["after the handler has returned"] = function(stream)
        stream:write(sockets.FLOOD)
      end,
    } do
      for kind, needs in pairs { TCP = "", Unix = " #unix" } do
        it(("does not report a %s peer that goes %s%s"):format(kind, name, needs), function()
          local reports <close> = helpers.collect_reports()
          for _, ending in ipairs { "abort", "close" } do
            local listener = net.listen(kind == "Unix" and { path = sockets.free_path() } or nil)
            local begun = require("evloop.sync").channel(1)
            local serving = listener:serve(function(stream)
              begun:send(true)
              handler(stream)
            end)
            local client = dial(listener)
            await(begun:receive())
            client:write "half"
            client[ending](client)
            listener:close()
            await(serving)
          end
          ev.run()
          assert.equal(0, #reports)
        end)
      end
    end

    it(
      "reports the reset of any other stream, and its own error after a departure #unix",
      function()
        local reports <close> = helpers.collect_reports()
        local upstream, far = sockets.pair()
        far:abort()
        local listener = net.listen()
        local serving = listener:serve(function(stream)
          stream:write "hello"
          if await(stream:read(1)) == "u" then
            await(upstream:read())
          end
          stream:write(sockets.FLOOD)
          error("its own", 0)
        end)
        local first, second = dial(listener), dial(listener)
        first:write "u"
        await(first:read_all())
        second:write "o"
        await(second:read_exactly(6))
        second:abort()
        listener:close()
        await(serving)
        ev.run()
        assert.same(
          { 2, "ECONNRESET", "its own" },
          { #reports, reports[1].err.code, reports[2].err }
        )
      end
    )

    it("settles once the listener is closed and the handlers have ended", function()
      local listener = net.listen()
      local serving, client = listener:serve(echo), dial(listener)
      assert.equal("before", ask(client, "before"))
      listener:close()
      assert.equal("after", ask(client, "after"))
      assert.equal("pending", serving:state())
      client:close()
      await(serving)
    end)

    it("cancels the handlers and closes the listener when it is cancelled", function()
      local listener = net.listen()
      local serving, client = listener:serve(echo), dial(listener)
      assert.equal("hello", ask(client, "hello"))
      serving:cancel()
      assert.equal("cancelled", code_of(serving))
      assert.is_nil(await(client:read()))
      assert.equal("closed", code_of(listener:accept()))
    end)

    it(
      "closes a connection that it accepts as it is cancelled",
      helpers.in_task(function()
        for turns = 0, 3 do
          local listener = net.listen()
          local serving, client = listener:serve(echo), dial(listener)
          for _ = 1, turns do
            await(sleep(0))
          end
          serving:cancel()
          assert.equal("cancelled", code_of(serving))
          client:abort()
          assert.same({}, sockets.listed "tcp")
        end
      end)
    )

    it("does not keep the loop alive on a listener that is unref'd", function()
      local listener <close> = net.listen()
      listener:serve(echo)
      assert.is_true((ev.step()))
      listener:unref()
      assert.is_false((ev.step()))
    end)

    it("raises at once on bad arguments", function()
      local listener <close> = net.listen()
      assert.matches("function expected", helpers.failure_of(listener.serve, listener))
      assert.matches("listener expected", helpers.failure_of(listener.serve, {}, echo))
      assert.matches("'serve'.*call it with a colon", helpers.failure_of(listener.serve, echo))
    end)

    it("reports EMFILE once, without spinning, and accepts again afterwards #unix", function()
      local source = [[
        local net = require "evloop.net"
        local listener = net.listen()
        local client = ev.await(net.connect(listener:address()))
        ev.await(ev.sleep(1))
        ev.on_error(function(err) print(err.code) end)
        local hoard = {}
        while pcall(function() hoard[#hoard + 1] = sys.dup(0, hoard[#hoard]) end) do end
        local serving = listener:serve(function(stream) stream:write "served" end)
        local start = os.clock()
        ev.await(ev.sleep(300))
        print(os.clock() - start < 0.2)
        for _, fd in ipairs(hoard) do sys.close(fd) end
        print(ev.await(client:read_all()))
        listener:close()
        ev.await(serving)
      ]]
      assert.same({ "EMFILE\ntrue\nserved\n", "" }, { programs.output(source, mode) })
    end)
  end)
end)
