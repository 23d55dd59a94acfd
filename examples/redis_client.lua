-- A pipelining Redis client, as a module for redis.lua and service.lua.
local ev = require "evloop"
local net = require "evloop.net"
local await = ev.await

local function encode(words)
  local parts = { ("*%d\r\n"):format(#words) }
  for index, word in ipairs(words) do
    parts[index + 1] = ("$%d\r\n%s\r\n"):format(#word, word)
  end
  return table.concat(parts)
end

-- A reply is a string, an integer, a list, `false` for a null, or `{ err = message }`.
local function read_reply(stream)
  local line = await(stream:read_line()) or error("the server closed the connection", 0)
  local kind, rest = line:sub(1, 1), line:sub(2)
  if kind == "+" then
    return rest
  elseif kind == "-" then
    return { err = rest }
  elseif kind == ":" then
    return tonumber(rest)
  elseif rest == "-1" then
    return false
  elseif kind == "$" then
    return await(stream:read_exactly(tonumber(rest) + 2)):sub(1, -3)
  elseif kind == "*" then
    local list = {}
    for index = 1, tonumber(rest) do
      list[index] = read_reply(stream)
    end
    return list
  end
  error("not a Redis reply: " .. line, 0)
end

-- Returns a function that sends a command and gives a promise of its reply. Any number of tasks may
-- call it: replies come in the order of the commands, so each is read after the one before it.
local function pipeline(stream)
  local read_after = ev.async(function(earlier)
    await(earlier)
    return read_reply(stream)
  end)
  local latest
  return function(words)
    stream:write(encode(words))
    latest = read_after(latest):shared() -- a caller's time-out must not leave its reply unread
    return latest
  end
end

-- A promise of a stream to a port on loopback, or to a Unix socket.
local function connect(where)
  return net.connect(tonumber(where) and { port = tonumber(where) } or { path = where })
end

return { connect = connect, pipeline = pipeline, read_reply = read_reply }
