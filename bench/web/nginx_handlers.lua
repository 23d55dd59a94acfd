-- nginx's versions of the handlers in evloop_server.lua. They run in LuaJIT.
-- luacheck: globals ngx

local semaphore = require "ngx.semaphore"
local websocket = require "nginx.websocket.server"

local ngx, var = ngx, ngx.var

local handlers = {}

local function reply(text)
  ngx.header.content_length = #text
  ngx.print(text)
end

function handlers.echo()
  reply(var.uri .. " " .. var.http_user_agent)
end

function handlers.route(name, id_position)
  if ngx.req.get_method() ~= "GET" then
    return ngx.exit(405)
  end
  reply(name .. " " .. var.uri:sub(id_position))
end

function handlers.upload()
  ngx.req.read_body()
  reply(tostring(#ngx.req.get_body_data()))
end

function handlers.collect()
  collectgarbage()
  handlers.echo()
end

local function receive_all(ws, on_message)
  while true do
    local message, kind = ws:recv_frame()
    if kind ~= "text" then
      return
    end
    on_message(ws, message)
  end
end

function handlers.websocket()
  receive_all(assert(websocket:new()), websocket.send_text)
end

local members = {}

local function publish(_, message)
  for index = 1, #members do
    local member = members[index]
    member.queue[#member.queue + 1] = message
    member.ready:post()
  end
end

local function deliver(ws, member)
  while member.ready:wait(60) do
    ws:send_text(table.remove(member.queue, 1))
  end
end

-- Only its own request may write to a socket, so each has a queue and a thread that empties it.
function handlers.broadcast()
  local ws, member = assert(websocket:new()), { queue = {}, ready = semaphore.new() }
  members[#members + 1] = member
  local writer = ngx.thread.spawn(deliver, ws, member)
  receive_all(ws, publish)
  ngx.thread.kill(writer)
end

return handlers
