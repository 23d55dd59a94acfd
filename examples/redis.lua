-- A pipelining Redis client: lua redis.lua PORT_OR_SOCKET < commands
-- Each line of input is a command, in which a word with blanks goes in double quotes. All are sent
-- without waiting, and the replies printed in order.
local ev = require "evloop"
local net = require "evloop.net"
local stdio = require "evloop.stdio"
local sync = require "evloop.sync"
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

local function show(reply)
  if type(reply) ~= "table" then
    return tostring(reply or "(nil)")
  elseif reply.err then
    return "(error) " .. reply.err
  end
  local items = {}
  for index, item in ipairs(reply) do
    items[index] = show(item)
  end
  return "[" .. table.concat(items, ", ") .. "]"
end

-- Gives `nil` if a quote is left open.
local function split(line)
  local words, start = {}, line:find "%S"
  while start do
    local word, after = line:match(line:find('^"', start) and '^"([^"]*)"()' or "^(%S+)()", start)
    if not word then
      return nil
    end
    words[#words + 1], start = word, line:find("%S", after)
  end
  return words
end

local where = arg[1] or "6379"
local stream <close> =
  await(net.connect(tonumber(where) and { port = tonumber(where) } or { path = where }))
local call = pipeline(stream)
local replies = sync.channel(1000) -- bounds the commands in flight

await(ev.group(function(g)
  g:spawn(function()
    local _ <close> = replies
    for line in stdio.stdin:lines() do
      local words = split(line)
      if not words then
        await(replies:send { reply = { err = "a quote is left open" } })
      elseif words[1] then
        await(replies:send { reply = call(words) })
      end
    end
  end)
  for pending in ev.each(replies, "receive") do
    await(stdio.stdout:write(show(await(pending.reply)), "\n"))
  end
end))
