-- evloop's servers. The arguments are the contender, the application, the folder of the files and,
-- for TLS, "secure". It prints its port.

local contender, application, dir, secure = ...

local ev = require "evloop"
local http = require "evloop.http"

local await = ev.await

local TEXT = { ["content-type"] = "text/plain" }

local function echo(request)
  return 200, TEXT, request.path .. " " .. request.headers["user-agent"]
end

local function accepting(session)
  local accept = require("evloop.websocket").accept
  return function(request)
    return accept(request, session)
  end
end

local applications = {}

function applications.echo()
  return echo
end

function applications.routes()
  local routes = {}
  for index = 1, 100 do
    local name = "kind" .. index
    routes["GET /api/" .. name .. "/:id"] = function(request)
      return 200, TEXT, name .. " " .. request.params.id
    end
  end
  return http.router(routes)
end

function applications.files()
  return http.files(dir)
end

function applications.upload()
  return function(request)
    return 200, TEXT, tostring(#await(request.body:read_all()))
  end
end

function applications.websocket()
  return accepting(function(ws)
    for message, kind in ev.each(ws, "receive") do
      await(ws:send(message, kind))
    end
  end)
end

function applications.broadcast()
  local members = {}
  return accepting(function(ws)
    members[#members + 1] = ws
    for message in ev.each(ws, "receive") do
      for index = 1, #members do
        members[index]:send(message)
      end
    end
  end)
end

function applications.idle()
  return http.router {
    ["GET /socket"] = applications.websocket(),
    ["GET /collect"] = function(request)
      collectgarbage()
      return echo(request)
    end,
    ["GET /*"] = echo,
  }
end

require("support.contenders").named(contender).start()

local tls = secure and { certificate = dir .. "/server.pem", key = dir .. "/server.key" }
local server = http.serve({ host = "127.0.0.1", tls = tls }, applications[application]())
print((select(2, server:address())))
io.stdout:flush()
await(server)
