-- Servers for the specs of http.serve, and a client that shows the bytes as they are.
local busted = require "busted"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local http = require "evloop.http"
local process = require "evloop.process"
local sockets = require "spec.support.sockets"

local await = ev.await

local serving = {}

--- For `each_mode` to call: fails a spec in which a failure is reported, unless it collects that.
function serving.forbid_reports()
  local reports
  busted.before_each(function()
    reports = helpers.collect_reports()
  end)
  busted.after_each(function()
    local _ <close> = reports
    assert(not reports[1], reports[1] and ("%s\n%s"):format(reports[1].err, reports[1].traceback))
  end)
end

--- A request for the path. `fields` are further lines, each with its line break.
function serving.request(method, path, fields, body)
  return ("%s %s HTTP/1.1\r\nHost: test\r\n%s\r\n%s"):format(method, path, fields or "", body or "")
end

function serving.get(path, fields)
  return serving.request("GET", path or "/", fields)
end

function serving.post(path, body)
  return serving.request("POST", path, "Content-Length: " .. #body .. "\r\n", body)
end

--- A client of the server that has sent these bytes.
function serving.send(server, ...)
  local client = sockets.dial(server)
  client:write(...)
  return client
end

--- The status and the headers of the next reply. Repeats are joined by "|".
function serving.head(client)
  local text = await(client:read_until "\r\n\r\n")
  local reply = { status = tonumber(text:match "^HTTP/1%.1 (%d%d%d) "), headers = {} }
  for name, value in text:gmatch "\r\n([^:]+): ([^\r]*)" do
    local earlier = reply.headers[name:lower()]
    reply.headers[name:lower()] = earlier and earlier .. "|" .. value or value
  end
  return reply
end

function serving.chunk(client)
  local chunk = await(client:read_exactly(tonumber(await(client:read_line()), 16)))
  assert(await(client:read_line()) == "")
  return chunk
end

--- The next reply, with its `body`.
function serving.reply(client)
  local reply = serving.head(client)
  if reply.headers["transfer-encoding"] then
    reply.body = ""
    repeat
      local chunk = serving.chunk(client)
      reply.body = reply.body .. chunk
    until chunk == ""
  elseif reply.headers["content-length"] then
    reply.body = await(client:read_exactly(tonumber(reply.headers["content-length"])))
  else
    reply.body = await(client:read_all())
  end
  return reply
end

--- The reply to these bytes, on a new connection that it also returns.
function serving.ask(server, ...)
  local client = serving.send(server, ...)
  return serving.reply(client), client
end

--- A handler that gives the path and the body.
function serving.echo(request)
  return 200, nil, request.path .. await(request.body:read_all())
end

--- A server whose handler is `handler`, and whose options are `options`.
function serving.start(handler, options)
  return http.serve(options or {}, handler)
end

--- Never returns. The promise is fulfilled when its task is cancelled.
function serving.hang(cancelled)
  local _ <close> = helpers.on_close(function()
    cancelled:resolve()
  end)
  await(ev.sleep(math.huge))
end

local CHILD = [[
local ev, http = require "evloop", require "evloop.http"
local signal = require "evloop.signal"
local await = ev.await
local options, routes = {}, {}
routes["/"] = function() return 200, nil, "hello" end
routes["/memory"] = function()
  collectgarbage()
  collectgarbage()
  local file <close> = io.open "/proc/self/status"
  return 200, nil, collectgarbage "count" .. " " .. file:read("a"):match "VmHWM:%%s*(%%d+)"
end
%s
local stop = signal.watch "TERM"
local server <close> = http.serve(options, function(request)
  return routes[request.path](request)
end)
print((select(2, server:address())))
io.stdout:flush()
await(stop:receive())
await(server:close(30000))
]]

local Child = {}
Child.__index = Child

function Child:address()
  return "127.0.0.1", self.port
end

--- The KiB that Lua holds now, and the most KiB that the process has had in memory.
function Child:memory()
  local reply, client = serving.ask(self, serving.get "/memory")
  client:close()
  local heap, peak = reply.body:match "(.*) (.*)"
  return tonumber(heap), tonumber(peak)
end

--- Sends SIGTERM, expects a good end, and returns stderr.
function Child:stop()
  self.process:kill "TERM"
  local stderr = await(self.stderr)
  assert(await(self.process:wait()).code == 0, stderr)
  return stderr
end

function Child:__close()
  await(self.process:close())
  pcall(await, self.stderr)
end

--- A server in another process, under these `ulimit` commands. `source` may change its `options`
--- and `routes`.
function serving.child(mode, limits, source)
  local start = mode == "background" and 'require("evloop").event_loop_start() ' or ""
  local child = process.spawn {
    "sh",
    "-c",
    limits .. '\nexec "$0" -e "$1"',
    os.getenv "EVLOOP_LUA",
    start .. CHILD:format(source or ""),
    stdout = "pipe",
    stderr = "pipe",
  }
  local stderr = child.stderr:read_all():next()
  local port = tonumber(await(child.stdout:read_line())) or error(await(stderr))
  return setmetatable({ process = child, port = port, stderr = stderr }, Child)
end

return serving
