-- A pipelining Redis client: lua redis.lua PORT_OR_SOCKET < commands
-- Each line of input is a command, in which a word with blanks goes in double quotes. All are sent
-- without waiting, and the replies printed in order.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path

local ev = require "evloop"
local redis = require "redis_client"
local stdio = require "evloop.stdio"
local sync = require "evloop.sync"
local await = ev.await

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

local stream <close> = await(redis.connect(arg[1] or 6379))
local call = redis.pipeline(stream)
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
