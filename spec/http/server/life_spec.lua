local ev = require "evloop"
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local net = require "evloop.net"
local secure = require "spec.support.secure"
local serving = require "spec.http.server.serving"
local sockets = require "spec.support.sockets"
local system = require "spec.support.system"
local tls = require "evloop.tls"

local await = ev.await
local ask, get, post, reply, send =
  serving.ask, serving.get, serving.post, serving.reply, serving.send

describe("http.serve", function()
  secure.each_mode(function(mode)
    serving.forbid_reports()

    it("refuses bad options, and names the caller's line", function()
      for problem, options in pairs {
        ["prot"] = { prot = 1 },
        ["'max_head'"] = { max_head = 0 },
        ["'max_body'"] = { max_body = 1.5 },
        ["'max_connections'"] = { max_connections = 0 / 0 },
        ["'idle'"] = { timeouts = { idle = 0 } },
        ["read"] = { timeouts = { read = 1 } },
        ["'certificate' is missing"] = { tls = {} },
      } do
        local err = helpers.failure_of(function()
          local _ <close> = http.serve(options, serving.echo)
        end)
        assert.matches("life_spec.lua:%d+: bad argument to 'serve'.*" .. problem, err)
      end
    end)

    it("raises at once for a port in use or a certificate that it cannot load", function()
      local server <close> = serving.start(serving.echo)
      local _, port = server:address()
      assert.equal("EADDRINUSE", sockets.code_of(http.serve, { port = port }, print))
      assert.equal("tls", sockets.code_of(http.serve, { tls = secure.identity "none" }, print))
    end)

    it("serves a Unix socket", function()
      local server <close> = serving.start(serving.echo, { path = sockets.free_path() })
      assert.equal("/ab", ask(server, post("/a", "b")).body)
    end)

    it("serves TLS, and says nothing of clients that fail their handshake", function()
      local server <close> = serving.start(serving.echo, { tls = secure.identity "server" })
      pcall(await, send(server, get()):read_all())
      local client =
        await(tls.wrap(sockets.dial(server), secure.client { alpn = { "h2", "http/1.1" } }))
      assert.equal("http/1.1", tls.info(client).alpn)
      client:write(post("/a", "b"), get "/c")
      assert.same({ "/ab", "/c" }, { reply(client).body, reply(client).body })
    end)

    describe("times out", function()
      local function dribble(client, text)
        return ev.every(5, function()
          client:write(text)
        end)
      end

      it("a silent client, and a handshake", function()
        for _, options in ipairs { {}, { tls = secure.identity "server" } } do
          options.timeouts = { head = 30 }
          local server <close> = serving.start(serving.echo, options)
          local began = ev.now()
          assert.is_nil(await(sockets.dial(server):read()))
          assert.is_true(ev.now() - began >= 30)
        end
      end)

      it("a head that never ends", function()
        local server <close> = serving.start(serving.echo, { timeouts = { head = 200 } })
        local client = send(server, "GET /")
        local dribbling = dribble(client, "x")
        local answer = reply(client)
        dribbling:cancel()
        client:abort()
        assert.equal(408, answer.status)
      end)

      it("an idle connection, without a word", function()
        local server <close> = serving.start(serving.echo, { timeouts = { idle = 30 } })
        local began = ev.now()
        local _, client = ask(server, post("/", "body"), "\r\n")
        assert.is_nil(await(client:read()))
        assert.is_true(ev.now() - began >= 30)
      end)

      it("a body that stalls", function()
        local server <close> = serving.start(serving.echo, { timeouts = { body = 30 } })
        local answer, client = ask(server, post("/", "body"):sub(1, -2))
        assert.same({ 408, "close" }, { answer.status, answer.headers.connection })
        client:close()
      end)

      it("a body that stalls, even if the handler catches the error", function()
        local server <close> = serving.start(function(request)
          return pcall(await, request.body:read_all()) and 200 or 400
        end, { timeouts = { body = 30 } })
        local answer, client = ask(server, post("/", "body"):sub(1, -2))
        assert.equal(408, answer.status)
        assert.is_nil(await(client:read()))
        client:close()
      end)

      it("a client that does not read a string, a function's writes or a file", function()
        local path = secure.dir / "large"
        await(fs.write_file(path, sockets.FLOOD))
        local replies = {
          function()
            return 200, nil, sockets.FLOOD
          end,
          function()
            return 200,
              nil,
              function(out)
                await(out:write(sockets.FLOOD))
              end
          end,
          function()
            return 200, { ["content-length"] = #sockets.FLOOD }, await(fs.open(path))
          end,
        }
        for _, handler in ipairs(replies) do
          local server <close> = serving.start(handler, { timeouts = { body = 20 } })
          local client = send(server, get())
          serving.head(client)
          await(server:close())
          assert.equal("ECONNRESET", sockets.code_of(client:read_all()))
        end
      end)

      it("no client whose request came while the loop was held up", function()
        local other
        local server <close> = serving.start(function(request)
          if request.path == "/hold" then
            other:write(get())
            await(other:flush())
            os.execute "sleep 0.45"
          end
          return 200, nil, "done"
        end, { timeouts = { idle = 400 } })
        other = select(2, ask(server, get()))
        await(ev.sleep(50))
        local _, client = ask(server, get "/hold")
        assert.equal("done", serving.reply(other).body)
        client:close()
        other:close()
      end)

      it("no handler that is slow by itself", function()
        local server <close> = serving.start(function(request)
          local first = await(request.body:read_exactly(1))
          await(ev.sleep(60))
          local rest = await(request.body:read_all())
          return 200,
            nil,
            function(out)
              await(ev.sleep(60))
              out:write(#first + #rest)
            end
        end, { timeouts = { body = 20 } })
        -- It is longer than one read, and yet the system takes it at once.
        local client = ev.await(ev.spawn(send, server, post("/", ("x"):rep(70000))))
        assert.equal("70000", reply(client).body)
      end)
    end)

    it("makes clients past max_connections wait, and an idle one gives way", function()
      local go, paths = ev.promise(), {}
      local server <close> = serving.start(function(request)
        paths[#paths + 1] = request.path
        await(go)
        return 200
      end, { max_connections = 1, timeouts = { body = 100 } })
      local first = send(server, get "/1")
      system.eventually(function()
        return paths[1]
      end)
      local second = send(server, get "/2")
      await(ev.sleep(20))
      assert.same({ "/1" }, paths)
      go:resolve()
      assert.equal("close", reply(first).headers.connection)
      assert.is_nil(reply(second).headers.connection)
      assert.equal(200, ask(server, get "/3").status)
      assert.is_nil(await(second:read()))
    end)

    it("ends the connection that has been idle longest to make room", function()
      local server <close> =
        serving.start(serving.echo, { max_connections = 2, timeouts = { body = 100 } })
      local _, older = ask(server, get())
      await(ev.sleep(30))
      local _, newer = ask(server, get())
      await(ev.sleep(80))
      assert.equal(200, ask(server, get()).status)
      assert.is_nil(await(older:read()))
      newer:write(get())
      assert.equal(200, reply(newer).status)
    end)

    describe("when it is closed", function()
      it("stops listening, closes idle connections and lets requests finish", function()
        local begun, go = ev.promise(), ev.promise()
        local server <close> = serving.start(function(request)
          if request.path == "/slow" then
            begun:resolve()
            await(go)
          end
          return serving.echo(request)
        end)
        local _, idle = ask(server, get())
        local busy = send(server, get "/slow", get "/ahead")
        local _, partial = ask(server, get(), "GET /par")
        await(begun)
        local closed = server:close()
        assert.is_nil(await(idle:read()))
        assert.equal("ECONNREFUSED", sockets.code_of(net.connect(server:address())))
        partial:write(get("/tial"):sub(6))
        assert.equal("/partial", reply(partial).body)
        assert.equal("timeout", sockets.code_of(ev.timeout(server, 1)))
        go:resolve()
        assert.equal("/slow", reply(busy).body)
        local last = reply(busy)
        assert.same({ "/ahead", "close" }, { last.body, last.headers.connection })
        await(closed)
        await(server)
        await(server:close(0))
      end)

      it(
        "serves requests that it had not yet read or accepted",
        helpers.in_task(function()
          local server <close> = serving.start(serving.echo)
          local _, old = ask(server, get())
          local host, port = server:address()
          local connecting = net.connect(host, port)
          old:write(get "/old")
          old:flush()
          server:close()
          local new = sockets.own(await(connecting))
          new:write(get "/new")
          assert.same({ "/old", "/new" }, { reply(old).body, reply(new).body })
        end)
      )

      it("does not wait long for a client that never speaks", function()
        local server <close> = serving.start(serving.echo, { timeouts = { head = math.huge } })
        local client = sockets.dial(server)
        await(server:close())
        assert.is_nil(await(client:read()))
      end)

      it("says nothing of a handler that catches its cancellation and goes on", function()
        local begun = ev.promise()
        local server = serving.start(function(request)
          begun:resolve()
          pcall(await, ev.sleep(math.huge))
          return request.body and 200
        end)
        local fields = "Content-Length: 1\r\nExpect: 100-continue\r\n"
        local client = send(server, serving.request("POST", "/", fields))
        await(begun)
        await(server:close(1))
        assert.equal("ECONNRESET", sockets.code_of(client:read()))
        collectgarbage()
        collectgarbage()
        await(ev.sleep(1))
      end)

      it("cancels what is left after its time, and waits for the clean-up", function()
        local begun, cancelled = ev.promise(), ev.promise()
        local server <close> = serving.start(function()
          begun:resolve()
          serving.hang(cancelled)
        end)
        local client = send(server, get())
        await(begun)
        server:close()
        local began = ev.now()
        await(server:close(20))
        assert.is_true(ev.now() - began >= 20)
        assert.equal("fulfilled", cancelled:state())
        assert.equal("ECONNRESET", sockets.code_of(client:read()))
      end)

      it("by Ctrl-C, ends with no report #unix", function()
        local status, stdout, stderr = helpers.run_lua(
          [[
          local ev, http, net = require "evloop", require "evloop.http", require "evloop.net"
          ev.run(function()
            local _ <close> = setmetatable({}, { __close = function() print "closed" end })
            local server <close> = http.serve({}, function()
              os.execute "(sleep 0.05; kill -INT $PPID) &"
              ev.await(ev.sleep(60000))
            end)
            ev.await(net.connect(server:address())):write "GET / HTTP/1.0\r\n\r\n"
            ev.await(server)
          end)
        ]],
          { mode = mode }
        )
        assert.same({ 1, "closed\n" }, { status, stdout })
        assert.matches("interrupted!", stderr, 1, true)
        assert.not_matches("evloop: ", stderr, 1, true)
      end)

      it("by a handler, still sends that one's reply", function()
        local server
        server = serving.start(function()
          server:close()
          return 200, nil, "bye"
        end)
        assert.equal("bye", ask(server, get()).body)
        await(server)
      end)
    end)
  end)
end)
