-- An open WebSocket, of either side. The *reader* takes frames from the stream. It answers control
-- frames, and hands messages to a channel, which loses none to a race. A message that comes whole
-- while somebody waits for it goes there from C, and does not wake the reader.

local core = require "evloop.core"
local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"

core.internal_code()

local await = core.await
local read_frame, write_frame = http_core.read_frame, http_core.write_frame

local TEXT <const> = 1
local BINARY <const> = 2
local CLOSE <const> = 8
local PING <const> = 9
local PONG <const> = 10

local OPCODES = { text = TEXT, binary = BINARY }

local NORMAL <const> = 1000
local GOING_AWAY <const> = 1001
local NO_CODE <const> = 1005
local CUT_OFF <const> = 1006
local FAILED <const> = 1011

local MAX_REASON <const> = 123

-- The reader gets this many bytes ahead of the program, so that it sees the pings behind messages
-- that wait. Each message counts for its bookkeeping too.
local READ_AHEAD <const> = 64 * 1024
local MESSAGE_OVERHEAD <const> = 256

-- A task that waits costs memory, and a new one costs time. So the reader keeps its task only once
-- input has woken it this often since the last ping.
local BUSY_WAKES <const> = 3

local DEFAULTS = { max_message = 16 << 20, ping_interval = 30000, close_timeout = 5000 }

---@class evloop.WebSocket
---@field protocol? string the subprotocol that the two ends have agreed on
---@field close_code? integer set once no more can arrive; 1006 if the peer sent no close
---@field close_reason? string
---@field package _stream evloop.Stream
---@field package _codec userdata
---@field package _inbox evloop.Channel
---@field package _settings { ping_interval: number, close_timeout: number }
---@field package _wakes integer how often input has woken the reader since the last ping
---@field package _last? evloop.Promise the send of the last message that had to be queued
---@field package _ahead? integer how much was queued up to that
---@field package _written? integer how far the output had got at the last ping, if it was behind
---@field package _paused? evloop.Promise wakes a reader that is too far ahead
---@field package _pong? string|false set while a pong waits for room: the next one's payload
---@field package _ended? evloop.Promise set once nothing more may be sent
---@field package _watchdog? evloop.Promise
---@field package _dropped? string why this end gave the connection up
---@field package _refusal? evloop.Promise
---@field package _error? evloop.Error what `_refusal` is rejected with
local WebSocket = { __name = "evloop.WebSocket", _settings = DEFAULTS }
WebSocket.__index = WebSocket

local connection = {}

---Keeps a failure from being reported: the reader tells the program how the connection has ended.
---@param promise evloop.Promise
---@return boolean is_pending
local function tolerate(promise)
  local state = promise:state()
  if state == "rejected" then
    core.spawn(pcall, await, promise)
  end
  return state == "pending"
end

---@param ws evloop.WebSocket
---@param opcode integer
---@param payload string
---@return evloop.Promise? room a promise of it, if the queue is full
local function write(ws, opcode, payload)
  local sent = write_frame(ws._stream, ws._codec, opcode, payload)
  return tolerate(sent) and sent or nil
end

-- Ending

---Ends sending, and the queuing of messages.
---@param ws evloop.WebSocket
local function begin_ending(ws)
  ws._ended = ws._ended or core.promise()
  if ws._paused then
    ws._paused:resolve()
  end
end

---@param ws evloop.WebSocket
---@param why string
local function drop(ws, why)
  ws._dropped = ws._dropped or why
  begin_ending(ws)
  core.spawn(pcall, await, ws._stream:close(0))
end

---@param ws evloop.WebSocket
local function limit_closing(ws)
  local stream = ws._stream
  tolerate(stream:flush())
  repeat
    local written = stream:bytes_written()
    await(core.sleep(ws._settings.close_timeout))
  until stream:bytes_written() == written
  drop(ws, "the peer did not answer the close")
end

---@param ws evloop.WebSocket
---@param code integer
---@param reason? string
local function send_close(ws, code, reason)
  if not ws._ended then
    begin_ending(ws)
    write(ws, CLOSE, code == NO_CODE and "" or (">I2"):pack(code) .. (reason or ""))
    ws._watchdog = core.spawn(limit_closing, ws)
  end
end

-- Pings

---The WebSockets that have the same interval share one task.
---@type table<number, { members: table, count: integer, task?: evloop.Promise }>
local pingers = {}

---If the loop has been held up, answers may be waiting that no reader has seen yet.
---@param members table<evloop.WebSocket, true>
local function catch_up(members)
  for ws in pairs(members) do
    if ws._wakes == 0 and not ws._paused and not ws._ended then
      local probe = http_core.wait(ws._stream)
      if tolerate(probe) then
        probe:cancel()
      end
    end
  end
  -- A reader that has no task starts in the next turn.
  await(core.sleep(0))
  await(core.sleep(0))
end

---While output is behind, so is the last ping, and what counts is that the peer takes bytes.
---@param ws evloop.WebSocket
local function ping(ws)
  local stream = ws._stream
  local is_behind = tolerate(stream:flush())
  local written = stream:bytes_written()
  local is_heard = http_core.has_parsed(ws._codec) or ws._wakes > 0
  if is_behind and written == ws._written then
    drop(ws, "the peer has stopped reading")
  elseif not (is_behind or ws._written or is_heard or ws._paused) then
    drop(ws, "the peer did not answer a ping")
  else
    ws._wakes, ws._written = 0, is_behind and written or nil
    write(ws, PING, "")
  end
end

---@param interval number
---@param members table<evloop.WebSocket, true>
local function ping_all(interval, members)
  while true do
    await(core.sleep(interval))
    catch_up(members)
    for ws in pairs(members) do
      if not ws._ended then
        ping(ws)
      end
    end
  end
end

---@param ws evloop.WebSocket
local function start_pings(ws)
  local interval = ws._settings.ping_interval
  local pinger = pingers[interval]
  if not pinger then
    pinger = { members = {}, count = 0 }
    pingers[interval] = pinger
  end
  -- debug.reset may have cancelled it.
  if not pinger.task or pinger.task:state() ~= "pending" then
    pinger.task = core.spawn(ping_all, interval, pinger.members):unref()
  end
  pinger.members[ws], pinger.count = true, pinger.count + 1
end

---@param ws evloop.WebSocket
local function stop_pings(ws)
  local interval = ws._settings.ping_interval
  local pinger = pingers[interval]
  pinger.members[ws], pinger.count = nil, pinger.count - 1
  if pinger.count == 0 then
    pingers[interval] = nil
    pinger.task:cancel()
  end
end

---Only the latest ping is answered while the peer takes nothing, as RFC 6455 allows. The reader
---itself must not wait for room, or two ends that both send a lot would wait for each other.
---@param ws evloop.WebSocket
---@param payload string
local function answer_ping(ws, payload)
  if ws._pong ~= nil then
    ws._pong = payload
    return
  end
  local room = write(ws, PONG, payload)
  if room then
    ws._pong = false
    core.spawn(function()
      local has_room = pcall(await, room)
      local latest = ws._pong
      ws._pong = nil
      if has_room and latest and not ws._ended then
        answer_ping(ws, latest)
      end
    end)
  end
end

-- The reader

---Queues a message that nobody is waiting for.
---@param ws evloop.WebSocket
---@param message table
local function queue(ws, message)
  local last, ahead = ws._last, ws._ahead
  if not last or last:state() ~= "pending" then
    ahead = 0
  elseif ahead > READ_AHEAD then
    ws._paused = core.promise()
    await(core.race { last, ws._paused })
    ws._paused, ws._wakes, ahead = nil, ws._wakes + 1, 0
  end
  ws._last, ws._ahead = ws._inbox:send(message), ahead + #message[1] + MESSAGE_OVERHEAD
end

---Returns the code and the reason of a close or a refusal, or `nil` if the input just ends. If the
---connection is quiet, it returns `false` and a promise of more input.
---@param ws evloop.WebSocket
---@return integer|false|nil code
---@return any reason
local function read_frames(ws)
  local stream, codec, inbox = ws._stream, ws._codec, ws._inbox
  local try_send = inbox.try_send
  while true do
    local input, opcode, payload, code = read_frame(stream, codec, inbox)
    if opcode == TEXT or opcode == BINARY then
      if not ws._ended then
        local message = { payload, opcode == TEXT and "text" or "binary", n = 2 }
        if not try_send(inbox, message) then
          queue(ws, message)
        end
      end
    elseif code then
      -- The program gets a turn to answer the messages that came just before.
      await(core.sleep(0))
      send_close(ws, code, payload)
      return code, payload
    elseif opcode == PING and not ws._ended then
      answer_ping(ws, payload)
    end
    if input then
      payload = nil -- luacheck: ignore 311 (a wait must not keep the last message)
      if ws._wakes < BUSY_WAKES then
        return false, input
      elseif not await(input) then
        return nil
      end
      ws._wakes = ws._wakes + 1
    end
  end
end

---@param ws evloop.WebSocket
---@param ok boolean
---@param code any the error, unless `ok`
---@param reason? string
local function finish(ws, ok, code, reason)
  stop_pings(ws)
  local stream = ws._stream
  local is_orderly = ok and code ~= nil
  if is_orderly then
    ws.close_code, ws.close_reason = code, reason
  else
    if not ok and code.code == "cancelled" then
      send_close(ws, GOING_AWAY)
    end
    ws._dropped = ws._dropped or ok and "the connection ended without a close" or tostring(code)
    ws.close_code, ws.close_reason = CUT_OFF, ws._dropped
  end
  begin_ending(ws)
  ws._inbox:close()
  if is_orderly then
    pcall(await, stream:flush())
  end
  core.shield(pcall, await, stream:close(0))
  if ws._watchdog then
    ws._watchdog:cancel()
  end
  ws._ended:resolve()
  -- A failed connection has an error object. Anything else, such as a lack of memory, is a fault.
  if not ok and type(code) ~= "table" then
    error(code, 0)
  end
end

---The body of the reader's task.
---@param ws evloop.WebSocket
---@param outcome any of the wait for input: a boolean, or an error
local function read(ws, outcome)
  if outcome ~= true then
    return finish(ws, not outcome, outcome or nil)
  end
  ws._wakes = ws._wakes + 1
  local ok, code, detail = pcall(read_frames, ws)
  if not ok or code ~= false then
    return finish(ws, ok, code, detail)
  end
  local function resume(next_outcome)
    read(ws, next_outcome)
  end
  detail:next(resume, resume)
end

---@param stream evloop.Stream
---@param is_client boolean
---@param protocol? string
---@param given evloop.WebSocketOptions
---@return evloop.WebSocket
function connection.open(stream, is_client, protocol, given)
  core.mark_served(stream) -- so that a write to a peer that has gone is not reported
  local settings = next(given) and options.copy(given, options.copy(DEFAULTS)) or DEFAULTS
  local ws = setmetatable({
    _stream = stream,
    _codec = http_core.frame_codec(is_client, settings.max_message),
    _inbox = core.unpacking_channel(0),
    _wakes = 0,
  }, WebSocket)
  -- Most have neither, and a fifth field doubles the table.
  ws.protocol = protocol
  if settings ~= DEFAULTS then
    ws._settings = settings
  end
  start_pings(ws)
  core.spawn(read, ws, true)
  return ws
end

---Whether an error only says that this WebSocket has ended.
---@param ws evloop.WebSocket
---@param err any
---@return boolean
function connection.is_departure(ws, err)
  return type(err) == "table"
    and (
      rawequal(err, ws._error)
      or core.is_departure(ws._stream, err)
      or ws._dropped ~= nil and rawget(err, "code") == "closed"
    )
end

-- Methods

---A promise of the next message and its kind, `"text"` or `"binary"`, or of `nil` after a close.
---One that times out, is cancelled or loses a race takes nothing.
---@return evloop.Promise
function WebSocket:receive()
  local inbox = type(self) == "table" and self._inbox
  if not inbox then
    options.check_self("receive", self, WebSocket)
  end
  ---@cast inbox evloop.Channel
  return inbox:receive()
end

---A broadcast awaits none of its sends, so this failure is never reported.
---@param ws evloop.WebSocket
---@return evloop.Promise
local function refusal(ws)
  if not ws._refusal then
    ws._refusal, ws._error = core.promise(), core.error("closed", "the WebSocket is closed")
    ws._refusal:reject(ws._error)
    tolerate(ws._refusal)
  end
  return ws._refusal
end

---The task of a send that a finaliser has made.
---@param ws evloop.WebSocket
---@param opcode integer
---@param data string
local function send_later(ws, opcode, data)
  return await(not ws._ended and write_frame(ws._stream, ws._codec, opcode, data) or refusal(ws))
end

---Queues a message. The promise is fulfilled once at most 64 KiB are still queued, and rejects
---with `"closed"` after a close.
---@param data string
---@param kind? "text"|"binary" the default is text, which must be UTF-8
---@return evloop.Promise
function WebSocket:send(data, kind)
  local codec, opcode = type(self) == "table" and self._codec, OPCODES[kind or "text"]
  local sent = codec
    and opcode
    and not self._ended
    and write_frame(self._stream, codec, opcode, data, true)
  if sent then
    return sent
  end
  options.check_self("send", self, WebSocket)
  options.check_type("send", 1, data, "string")
  options.refuse("send", not opcode, "the kind must be 'text' or 'binary'")
  options.refuse("send", sent == nil, "a text must be UTF-8; send other bytes as 'binary'")
  if collectgarbage "isrunning" ~= nil then -- not in a finaliser
    return refusal(self)
  end
  local task = core.spawn(send_later, self, opcode, data)
  core.spawn(pcall, await, task)
  return task
end

---Sends a close after what is queued. The promise is fulfilled once the connection has ended.
---@param code? integer the default is 1000
---@param reason? string up to 123 bytes of UTF-8
---@return evloop.Promise
function WebSocket:close(code, reason)
  options.check_self("close", self, WebSocket)
  code, reason = code or NORMAL, reason or ""
  options.check_type("close", 1, code, "number")
  options.check_type("close", 2, reason, "string")
  options.refuse(
    "close",
    not http_core.is_close_code(code),
    "the code must be 1000 to 1003, 1007 to 1014, or 3000 to 4999"
  )
  options.refuse(
    "close",
    #reason > MAX_REASON or not utf8.len(reason),
    "the reason must be at most 123 bytes of UTF-8"
  )
  return core.spawn(function() -- as a task, it works in a finaliser too
    send_close(self, code, reason)
    return self._ended
  end)
end

---@param err any
function WebSocket:__close(err)
  options.check_self("__close", self, WebSocket)
  local is_cancelled = err == nil or type(err) == "table" and rawget(err, "code") == "cancelled"
  send_close(self, not core.is_cut_short(err) and NORMAL or is_cancelled and GOING_AWAY or FAILED)
  core.await_closing(self._ended, err)
end

return connection
