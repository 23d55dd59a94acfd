-- A server with its default settings, in a process of its own, beside clients that ask much of it.
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local serving = require "spec.http.server.serving"
local sockets = require "spec.support.sockets"

local await = ev.await
local ask, get = serving.ask, serving.get

-- Sanitizers reserve terabytes of addresses, and keep freed memory. Checked builds are slow.
local LIGHT = helpers.sanitized or debug.getregistry()["spec.checked"] ~= nil
local MEMORY_CAP = helpers.sanitized and "" or "ulimit -v 524288"
local CROWD = (LIGHT or ev.build.poller == "select") and 200 or 5000
local BULK_MIB = LIGHT and 16 or 1024

-- How much of Lua's memory each kind of client may take.
local KIB_EACH = { idle = 4, dribbling = 8, ["never-reading"] = 16, resetting = 4 }

-- The clients are a process too, since they need as many descriptors as the server.
local CLIENTS = [[
local ev, net = require "evloop", require "evloop.net"
local stdin = require("evloop.stdio").stdin
local await, port, count, kind = ev.await, %d, %d, %q
local HEAD = "GET %%s HTTP/1.1\r\nHost: test\r\n"
local clients = {}
for index = 1, count do
  local client = await(net.connect("127.0.0.1", port))
  clients[index] = client
  if kind == "idle" then
    client:write(HEAD:format "/", "\r\n")
    await(client:read_until "hello")
  elseif kind == "dribbling" then
    client:write(HEAD:format "/read", index %% 2 == 0 and "Content-Length: 99\r\n\r\n" or "A: ")
  elseif kind == "never-reading" then
    client:write((HEAD:format(index %% 100 == 0 and "/endless" or "/page") .. "\r\n"):rep(8))
  else
    local text = HEAD:format(index %% 2 == 0 and "/read" or "/page")
      .. "Content-Length: 9\r\n\r\nabc"
    client:write(text:sub(1, index %% 3 == 0 and 20 or -1))
    if index > 50 then clients[index - 50]:abort() end
  end
end
for _ = 1, kind == "dribbling" and 3 or 0 do
  for _, client in ipairs(clients) do client:write "x" end
end
print "ready"
io.stdout:flush()
await(stdin:read())
for _, client in ipairs(clients) do client:abort() end
]]

local ROUTES = [[
local PAGE = ("x"):rep(2000)
routes["/page"] = function() return 200, nil, PAGE end
routes["/read"] = function(request) return 200, nil, await(request.body:read_all()) end
routes["/endless"] = function()
  return 200, nil, function(out) while true do await(out:write(PAGE)) end end
end
]]

local BULK_ROUTES = [[
options.max_body = math.huge
routes["/mirror"] = function(request) return 200, nil, request.body end
]]

describe("http.serve #linux", function()
  sockets.each_mode(function(mode)
    -- The loop thread changes nothing in how memory is used, and these take seconds.
    local crowd = mode == "background" and 200 or CROWD
    local bulk_mib = mode == "background" and 16 or BULK_MIB

    for kind, kib_each in pairs(KIB_EACH) do
      it(
        ("stays responsive, flat and silent beside %s clients #many_descriptors"):format(kind),
        function()
          local server <close> = serving.child(mode, "ulimit -n 16384; " .. MEMORY_CAP, ROUTES)
          local heap, peak = server:memory()
          local clients <close> = process.spawn {
            "sh",
            "-c",
            'ulimit -n 16384; exec "$0" -e "$1"',
            os.getenv "EVLOOP_LUA",
            CLIENTS:format(server.port, crowd, kind),
            stdin = "pipe",
            stdout = "pipe",
          }
          assert.equal("ready", await(clients.stdout:read_line()))
          assert.equal("hello", ev.with_timeout(20000, ask, server, get()).body)
          local heap_beside, peak_beside = server:memory()
          assert.is_true(LIGHT or heap_beside - heap < 200 + crowd * kib_each)
          assert.is_true(LIGHT or peak_beside - peak < 8192 + crowd * kib_each * 2)
          clients.stdin:close()
          assert.same({ code = 0 }, await(clients:wait()))
          -- The tables that listed the connections keep their size.
          local deadline = ev.now() + 20000
          while not LIGHT and server:memory() - heap > 200 + crowd / 4 do
            assert(ev.now() < deadline, "the connections' memory was not freed")
            await(ev.sleep(20))
          end
          assert.equal("", server:stop())
        end
      )
    end

    it("stops reading from a client that pipelines without end and never reads", function()
      local server <close> = serving.child(mode, MEMORY_CAP, ROUTES)
      local _, peak = server:memory()
      local client = serving.send(server, get("/page"):rep(500000))
      local taken
      repeat
        taken = client:bytes_written()
        await(ev.sleep(100))
      until taken == client:bytes_written()
      assert.is_true(LIGHT or select(2, server:memory()) - peak < 8192)
      assert.is_true(client:abort() > 0)
      assert.equal("", server:stop())
    end)

    it("takes a gibibyte up and down in flat memory", function()
      local server <close> = serving.child(mode, MEMORY_CAP, BULK_ROUTES)
      local _, peak = server:memory()
      local block = ("0123456789abcdef"):rep(1 << 16)
      local length = ("Content-Length: %d\r\n"):format(bulk_mib << 20)
      local client = serving.send(server, "PUT /mirror HTTP/1.0\r\n", length, "\r\n")
      local sending = ev.spawn(function()
        for _ = 1, bulk_mib do
          await(client:write(block))
        end
      end)
      assert.equal(200, serving.head(client).status)
      for _ = 1, bulk_mib do
        assert(await(client:read_exactly(#block)) == block)
      end
      assert.is_nil(await(client:read()))
      await(sending)
      assert.is_true(LIGHT or select(2, server:memory()) - peak < 8192)
      assert.equal("", server:stop())
    end)

    it("survives running out of descriptors, and reports that once", function()
      local server <close> = serving.child(mode, "ulimit -n 32")
      local clients = {}
      for index = 1, 60 do
        clients[index] = serving.send(server, get():sub(1, -3))
      end
      await(ev.sleep(100))
      for _, client in ipairs(clients) do
        client:write "\r\n"
      end
      for _, client in ipairs(clients) do
        assert.equal("hello", serving.reply(client).body)
      end
      assert.equal(1, select(2, server:stop():gsub("Too many open files", "")))
    end)

    it("fails no request that had begun when SIGTERM comes under load", function()
      local server <close> = serving.child(
        mode,
        "",
        [[
        routes["/work"] = function(request)
          local body = await(request.body:read_all())
          await(ev.sleep(math.random(0, 5)))
          return 200, nil, body
        end
      ]]
      )
      local answered, loaded = 0, ev.promise()
      -- Each client has always begun its next request, so its last reply must say that it is so.
      local function keep_busy()
        local client <close> = await(net.connect(server:address()))
        local text = serving.post("/work", "some work")
        client:write(text:sub(1, 30))
        for sent = 1, math.huge do
          client:write(text:sub(31), text:sub(1, 30))
          local reply = serving.reply(client)
          assert.same({ 200, "some work" }, { reply.status, reply.body })
          answered = answered + (sent == 10 and 1 or 0)
          if answered == 32 then
            loaded:resolve()
          end
          if reply.headers.connection == "close" then
            return
          end
        end
      end
      local clients = ev.group(function(group)
        for _ = 1, 32 do
          group:spawn(keep_busy)
        end
      end)
      await(ev.race { loaded, clients })
      assert.equal("", server:stop())
      await(clients)
    end)
  end)
end)
