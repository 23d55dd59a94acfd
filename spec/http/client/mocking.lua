-- For the client's specs: servers that say exactly what a spec tells them to.
local busted = require "busted"
local ev = require "evloop"
local http = require "evloop.http"
local http_core = require "evloop.http_core"
local net = require "evloop.net"

local await = ev.await

local mocking, servers = {}, {}

function mocking.reply(status, body, lines)
  return ("HTTP/1.1 %d X\r\n%sContent-Length: %d\r\n\r\n%s"):format(
    status,
    lines or "",
    #body,
    body
  )
end

mocking.OK = mocking.reply(200, "ok")
mocking.CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

function mocking.moved(status, location)
  return mocking.reply(status, "", "Location: " .. location .. "\r\n")
end

function mocking.read_body(stream, head)
  local length = head:find "Transfer%-Encoding: chunked" and "chunked"
    or tonumber(head:match "Content%-Length: (%d+)" or 0)
  local body <close> = http_core.open_body(stream, length)
  return await(body:read_all())
end

function mocking.until_true(condition)
  local deadline = ev.now() + 30000
  while not condition() do
    assert(ev.now() < deadline, "it did not happen")
    await(ev.sleep(1))
  end
end

-- Each request takes the next answer, and the last one serves the rest. A string is sent once the
-- body has come. A function gets the stream and the head, and may return true to close.
function mocking.mock(...)
  local answers, listener = { ... }, net.listen()
  local server = { heads = {}, bodies = {}, connections = 0, open = 0 }
  server.url = ("http://%s:%d"):format(listener:address())
  local function converse(stream)
    for head in ev.each(stream, "read_until", "\r\n\r\n") do
      local count = #server.heads + 1
      local answer = answers[count] or answers[#answers]
      server.heads[count] = head .. "\r\n"
      if type(answer) == "string" then
        server.bodies[count] = mocking.read_body(stream, head)
        stream:write(answer)
      elseif answer(stream, head) then
        return
      end
    end
  end
  server.serving = listener:serve(function(stream)
    ev.exclusive(function()
      server.connections, server.open = server.connections + 1, server.open + 1
    end)
    local _, err = pcall(converse, stream)
    await(stream:close():catch(tostring))
    server.open = server.open - 1
    assert(type(err) ~= "string", err)
  end)
  servers[#servers + 1] = server
  return server
end

function mocking.closing(text)
  return function(stream)
    stream:write(text)
    return true
  end
end

function mocking.stalling(text)
  return function(stream)
    stream:write(text)
    await(ev.promise())
  end
end

function mocking.until_closed(server)
  mocking.until_true(function()
    return server.connections > 0 and server.open == 0
  end)
end

function mocking.get(request)
  return await(mocking.client:request(request))
end

--- For `each_mode` to call: gives each spec its own `mocking.client`, and ends its servers.
function mocking.set_up()
  busted.before_each(function()
    mocking.client, servers = http.client { proxy = false }, {}
  end)
  busted.after_each(function()
    mocking.client:close()
    for _, server in ipairs(servers) do
      server.serving:cancel()
      pcall(await, server.serving)
    end
  end)
end

return mocking
