-- The routes of service.lua. Each thread has its own copy of this module, and so all that the
-- threads share goes through Redis.
local ev = require "evloop"
local http = require "evloop.http"
local json = require "dkjson"
local redis = require "redis_client"
local stdio = require "evloop.stdio"
local sync = require "evloop.sync"
local websocket = require "evloop.websocket"
local await = ev.await

local MAX_TEXT = 1000
local REDIS_TIMEOUT = 5000

local request_id = ev.context "-"

-- Each line begins with the id of the request whose task, or child of that, logs it.
local function log(text)
  for line in text:gmatch "[^\n]+" do
    stdio.stderr:write(("[%s] %s\n"):format(request_id:get(), line))
  end
end

local function logged(handler)
  return function(request)
    request_id:set(("%08x"):format(math.random(0, 0xffffffff)))
    local began = ev.now()
    log(("%s %s"):format(request.method, request.target))
    local status, headers, body = handler(request)
    log(("%d after %.1f ms"):format(status, ev.now() - began))
    headers = headers or {}
    headers["x-request-id"] = request_id:get()
    return status, headers, body
  end
end

local function reply(status, value)
  return status, { ["content-type"] = "application/json" }, json.encode(value)
end

local function is_text(text)
  return type(text) == "string" and text ~= "" and #text <= MAX_TEXT and utf8.len(text) ~= nil
end

local CONNECTION = {
  __close = function(connection)
    connection.stream:abort()
  end,
}

local function connect(where)
  local stream = await(redis.connect(where))
  return setmetatable({ stream = stream, call = redis.pipeline(stream) }, CONNECTION)
end

-- After a failure or a time-out, the lease discards its connection.
local function command(pool, ...)
  return ev.with_timeout(REDIS_TIMEOUT, function(words)
    local lease <close> = await(pool:acquire())
    local answer = await(lease.value.call(words))
    if type(answer) == "table" and answer.err then
      error("Redis says " .. answer.err, 0)
    end
    return answer
  end, { ... })
end

local function close_all(inboxes)
  for inbox in pairs(inboxes) do
    inbox:close()
  end
end

-- Passes what is published to this thread's inboxes, and drops those that have fallen behind.
local function relay(where, inboxes, subscribed)
  local connection <close> = connect(where)
  await(ev.timeout(connection.call { "SUBSCRIBE", "notes", "chat" }, REDIS_TIMEOUT))
  close_all(inboxes) -- they may have missed something, so their pages must connect again
  subscribed:resolve()
  while true do
    local kind, topic, message = table.unpack(redis.read_reply(connection.stream) --[[@as table]])
    for inbox, wanted in pairs(inboxes) do
      if kind == "message" and wanted == topic and not inbox:try_send(message) then
        inbox:close()
      end
    end
  end
end

local function routes(pool, inboxes, public)
  -- The table of inboxes is weak, so one that has been closed leaves it by itself.
  local function subscribe(topic)
    local inbox = sync.channel(1000)
    inboxes[inbox] = topic
    return inbox
  end

  local function chat(ws)
    local inbox <close> = subscribe "chat"
    await(ev.group(function(group)
      group:spawn(function()
        for message in ev.each(inbox, "receive") do
          await(ws:send(message))
        end
        await(ws:close(1001))
      end)
      for text in ev.each(ws, "receive") do
        if is_text(text) then
          command(pool, "PUBLISH", "chat", json.encode { from = request_id:get(), text = text })
        end
      end
      group:cancel()
    end))
  end

  return http.router {
    ["GET /notes"] = function()
      local notes = {}
      for index, note in ipairs(command(pool, "HVALS", "notes")) do
        notes[index] = json.decode(note)
      end
      table.sort(notes, function(one, other)
        return one.id < other.id
      end)
      return reply(200, notes)
    end,

    ["POST /notes"] = function(request)
      -- A page of another site cannot send this type unless we allow it.
      if not (request.headers["content-type"] or ""):lower():find "^application/json" then
        return reply(415, { error = "the content type must be application/json" })
      end
      local ok, given = pcall(json.decode, await(request.body:read_all()))
      if not (ok and type(given) == "table" and is_text(given.text)) then
        return reply(400, { error = ("'text' must be 1 to %d bytes of UTF-8"):format(MAX_TEXT) })
      end
      local note = { id = command(pool, "INCR", "last note"), text = given.text }
      command(pool, "HSET", "notes", tostring(note.id), json.encode(note))
      command(pool, "PUBLISH", "notes", json.encode(note))
      log("stored note " .. note.id)
      return reply(201, note)
    end,

    ["GET /notes/:id"] = function(request)
      local note = command(pool, "HGET", "notes", request.params.id)
      return reply(note and 200 or 404, note and json.decode(note) or { error = "no such note" })
    end,

    ["DELETE /notes/:id"] = function(request)
      if command(pool, "HDEL", "notes", request.params.id) == 0 then
        return reply(404, { error = "no such note" })
      end
      return 204
    end,

    ["GET /events"] = function()
      -- The second header keeps nginx from holding the events back.
      local headers = { ["content-type"] = "text/event-stream", ["x-accel-buffering"] = "no" }
      return 200,
        headers,
        function(out)
          local inbox <close> = subscribe "notes"
          await(out:write "retry: 1000\n\n")
          for note in ev.each(inbox, "receive") do
            await(out:write("event: note\ndata: ", note, "\n\n"))
          end
        end
    end,

    ["GET /chat"] = function(request)
      return websocket.accept(request, chat)
    end,

    ["GET /*"] = http.files(public),
  }
end

-- Sends its port to `listening`, and serves until `stop` is closed.
local function serve(settings, listening, stop)
  ev.on_error(function(err, traceback)
    log(("failed: %s\n%s"):format(err, traceback))
  end)
  local inboxes, subscribed = setmetatable({}, { __mode = "k" }), ev.promise()
  local pool <close> = sync.pool {
    create = function()
      return connect(settings.redis)
    end,
  }

  await(ev.group(function(group)
    group:spawn(function()
      while true do
        local _, err = pcall(relay, settings.redis, inboxes, subscribed)
        -- The first failure ends the service, as it is likely to be a wrong setting.
        assert(subscribed:state() == "fulfilled", err)
        await(ev.sleep(1000))
        log(("subscribing again after: %s"):format(err))
      end
    end)
    await(subscribed)

    local options = { port = settings.port, reuse_port = settings.reuse_port, max_body = 65536 }
    local server <close> = http.serve(options, logged(routes(pool, inboxes, settings.public)))
    await(listening:send(select(2, server:address())))
    await(stop:receive())

    local closed = server:close(10000)
    close_all(inboxes)
    await(closed)
    group:cancel()
  end))
end

return { serve = serve, log = log }
