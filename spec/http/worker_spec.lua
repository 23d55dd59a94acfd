local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local worker = require "evloop.worker"

local await = ev.await

-- Jobs are copied, so these two have no upvalues.

-- Sends its port, and serves until it is told to stop.
local function serve(ports, stop)
  local wait, each = require("evloop").await, require("evloop").each
  local server <close> = require("evloop.http").serve({}, function(request)
    if request.path == "/chat" then
      return require("evloop.websocket").accept(request, function(ws)
        for message in each(ws, "receive") do
          wait(ws:send(message:upper()))
        end
      end)
    end
    local text = wait(request.body:read_all())
    return 200, {}, function(out)
      wait(out:write(text:upper()))
    end
  end)
  ports:send((select(2, server:address())))
  wait(stop:receive())
end

-- Gives the answers to a request and to a message.
local function ask(port)
  local wait = require("evloop").await
  local address = "://127.0.0.1:" .. port
  local client <close> = require("evloop.http").client { proxy = false }
  local reply = wait(client:request { url = "http" .. address, method = "POST", body = "request" })
  local ws <close> =
    wait(require("evloop.websocket").connect("ws" .. address .. "/chat", { proxy = false }))
  ws:send "message"
  return reply.body, (wait(ws:receive()))
end

helpers.each_mode(function()
  describe("HTTP and WebSocket in a job on a worker", function()
    it("serve the run loop and other workers", function()
      local pool <close> = worker.pool(3)
      local ports, stop = worker.channel(1), worker.channel(1)
      local serving = pool:work(serve, ports, stop)
      local port = await(ports:receive())
      local jobs = { pool:work(ask, port), pool:work(ask, port) }
      assert.same({ "REQUEST", "MESSAGE" }, { ask(port) })
      for _, job in ipairs(jobs) do
        assert.same({ "REQUEST", "MESSAGE" }, { await(job) })
      end
      stop:send(true)
      await(serving)
    end)

    it("give up their connections when the worker is killed", function()
      local thread = worker.current():create_worker()
      local ports = worker.channel(1)
      local serving = thread:work(function(channel)
        local wait = require("evloop").await
        local server <close> = require("evloop.http").serve({}, function()
          return 200,
            {},
            function(out)
              out:write "begun"
              wait(out:flush())
              wait(require("evloop").sleep(60000))
            end
        end)
        channel:send((select(2, server:address())))
        wait(server)
      end, ports)
      local url = "http://127.0.0.1:" .. await(ports:receive())
      local reply = await(http.request { url = url, stream = true, proxy = false })
      local body <close> = reply.body
      assert.equal("begun", await(body:read()))
      await(thread:kill())
      assert.equal("cancelled", serving:state())
      local code = helpers.failure_of(body:read()).code
      assert.is_true(code == "ECONNRESET" or code == "eof", code)
    end)
  end)
end)
