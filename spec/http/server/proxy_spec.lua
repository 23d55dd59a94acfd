local ev = require "evloop"
local http = require "evloop.http"
local serving = require "spec.http.server.serving"
local sockets = require "spec.support.sockets"

local await = ev.await

local CHUNKED = "Transfer-Encoding: chunked\r\n"

local function proxy_to(backend, client)
  local origin = ("http://%s:%d"):format(backend:address())
  return serving.start(function(request)
    local reply = await(client:request {
      url = origin .. request.target,
      method = request.method,
      headers = request.headers,
      body = request.body,
      stream = true,
    })
    return reply.status, reply.headers, reply.body
  end)
end

local function echo(request)
  return 200, nil, request.body
end

describe("a reverse proxy", function()
  sockets.each_mode(function()
    serving.forbid_reports()

    it("passes on a request that has no body without one", function()
      local backend <close> = serving.start(function(request)
        return 200, nil, request.headers["transfer-encoding"] or "none"
      end)
      local pool <close> = http.client { proxy = false }
      local proxy <close> = proxy_to(backend, pool)
      local answer, client = serving.ask(proxy, serving.get())
      assert.equal("none", answer.body)
      assert.is_nil(answer.headers.connection)
      client:close()
    end)

    for name, misbehave in pairs {
      resets = function(client)
        client:abort()
      end,
      ["cuts its body short"] = function(client)
        client:shutdown()
      end,
      ["sends a bad chunk"] = function(client)
        client:write "?\r\n"
      end,
    } do
      it(("streams both ways, and says nothing of a client that %s"):format(name), function()
        local backend <close> = serving.start(echo)
        local pool <close> = http.client { proxy = false }
        local proxy <close> = proxy_to(backend, pool)
        local client = serving.send(proxy, serving.request("POST", "/", CHUNKED, "2\r\nab\r\n"))
        assert.equal(200, serving.head(client).status)
        assert.equal("ab", serving.chunk(client))
        misbehave(client)
        assert.is_false((pcall(await, client:read())))
        await(proxy:close())
        collectgarbage()
        collectgarbage()
        await(ev.sleep(1))
      end)
    end
  end)
end)
