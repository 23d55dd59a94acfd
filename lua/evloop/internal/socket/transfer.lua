-- Sending and receiving on a connection, be it TCP, Unix or TLS.
--
-- What has been read from the stream waits in a string, from which `receive` cuts without a promise
-- or a timer. A stream takes no bytes back, so `send` queues one piece at a time, and counts a
-- piece that is queued as sent.

local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"
local object = require "evloop.internal.socket.object"

core.internal_code()

local find, gsub, sub = string.find, string.gsub, string.sub

-- No more than a stream queues without making its writer wait.
local PIECE = 64 * 1024

---@class evloop.socket.Connection: evloop.socket.Object
---@field buffer string
---@field position integer of the first byte in `buffer` that has not been received
---@field received number
---@field sent number
---@field born number
---@field sending? evloop.Promise the flush of a piece that the system had no room for
---@field opening? evloop.Promise a connection or a handshake that is under way
---@field host? string the name that it was connected to
local Connection = {}

local transfer = { methods = Connection }

---@param fields table
---@param class table
---@return any
function transfer.new(fields, class)
  fields.buffer, fields.position = "", 1
  fields.received, fields.sent, fields.born = 0, 0, core.now()
  return setmetatable(fields, class)
end

-- Receiving

---Adds to the buffer. At a clean end of input it gives `nil`, where a failure gives `false`.
---@param socket evloop.socket.Connection
---@param deadline? number
---@return boolean?, string?
local function fill(socket, deadline)
  if not socket.stream then
    return false, object.take_failure(socket) or "closed"
  end
  local reading = socket.reading or socket.stream:read()
  socket.reading = nil
  local ok, data = calls.wait(socket, reading, deadline)
  if not ok then
    return false, data
  elseif not data then
    return nil, "closed"
  end
  socket.buffer, socket.position = sub(socket.buffer, socket.position) .. data, 1
  return true
end

---@param socket evloop.socket.Connection
---@param size integer no more than the buffer has
---@return string
local function take(socket, size)
  local buffer, first = socket.buffer, socket.position
  if first + size > #buffer then
    socket.buffer, socket.position = "", 1
  else
    socket.position = first + size
  end
  socket.received = socket.received + size
  return size == #buffer and buffer or sub(buffer, first, first + size - 1)
end

-- A cutter takes what it can use of the buffer, and says whether the result is then complete.

---@param socket evloop.socket.Connection
---@return string, boolean
local function cut_line(socket)
  local newline = find(socket.buffer, "\n", socket.position, true)
  local line = take(socket, (newline or #socket.buffer) - socket.position + 1)
  if newline then
    line = sub(line, 1, line:byte(-2) == 13 and -3 or -2)
  end
  return find(line, "\r", 1, true) and gsub(line, "\r", "") or line, newline ~= nil
end

---@param socket evloop.socket.Connection
---@param missing number
---@return string, boolean
local function cut_bytes(socket, missing)
  local held = #socket.buffer - socket.position + 1
  return take(socket, held < missing and held or missing --[[@as integer]]), held >= missing
end

---@param socket evloop.socket.Connection
---@param cut fun(socket: evloop.socket.Connection, missing: number): string, boolean
---@param missing number
---@param pieces string[]
---@return string?, string?, string?
local function receive_rest(socket, cut, missing, pieces)
  local deadline = calls.deadline(socket)
  if socket.opening then
    local opened, err = getmetatable(socket).finish_opening(socket, deadline)
    if not opened then
      return nil, err, table.concat(pieces)
    end
  end
  repeat
    local filled, err = fill(socket, deadline)
    if not filled then
      local partial = table.concat(pieces)
      if filled == nil and cut == cut_bytes and missing == math.huge and #partial > #pieces[1] then
        return partial, nil, nil
      end
      return nil, err, partial
    end
    local piece, complete = cut(socket, missing)
    pieces[#pieces + 1], missing = piece, missing - #piece
  until complete
  return table.concat(pieces), nil, nil
end

---@param pattern? string|number
---@param prefix? string
---@return string?, string?, string?
function Connection:receive(pattern, prefix)
  if type(self) ~= "table" or self.role ~= "client" then
    object.check_role(self, "client", "receive")
  end
  prefix = prefix == nil and "" or calls.check_string("receive", 2, prefix)
  local cut, missing = cut_line, math.huge
  if pattern ~= nil and pattern ~= "*l" then
    local size, letters = tonumber(pattern), type(pattern) == "string" and sub(pattern, 1, 2)
    if size == 0 and prefix == "" and self.closed and not self:dirty() then
      return nil, "closed", ""
    elseif size and size >= 0 then
      cut, missing = cut_bytes, math.max(math.floor(size) - #prefix, 0)
    elseif letters == "*a" then
      cut = cut_bytes
    elseif letters ~= "*l" then
      calls.refuse("receive", 1, "invalid receive pattern")
    end
  end
  local piece, complete = cut(self, missing)
  if complete then
    return prefix .. piece, nil, nil
  end
  return receive_rest(self, cut, missing - #piece, { prefix, piece })
end

---@return boolean
function Connection:dirty()
  return self.position <= #self.buffer or self.reading ~= nil and self.reading:state() ~= "pending"
end

---@param socket evloop.socket.Connection
---@return true|evloop.Promise
function transfer.readable(socket)
  if socket.position <= #socket.buffer then
    return true
  end
  local reading = socket.reading or socket.stream:read()
  socket.reading = reading
  return reading:state() ~= "pending" or reading
end

-- Sending

---@param socket evloop.socket.Connection
---@param deadline? number
---@return boolean, string?
local function await_room(socket, deadline)
  if socket.opening then
    return getmetatable(socket).finish_opening(socket, deadline)
  elseif socket.sending then
    local ok, err = calls.wait(socket, socket.sending, deadline)
    if not ok then
      return false, err
    end
    socket.sending = nil
  end
  return true
end

---@param socket evloop.socket.Connection
---@param piece string
---@return boolean, string?
local function queue(socket, piece)
  local stream = socket.stream
  if not stream then
    return false, object.take_failure(socket) or "closed"
  end
  local ok, err = calls.await(socket, stream:write(piece))
  if not ok then
    return false, err
  end
  local flushed = stream:flush()
  local state = flushed:state()
  if state == "rejected" then
    return calls.await(socket, flushed)
  end
  socket.sending = state == "pending" and calls.keep(flushed) or nil
  return true
end

---@param data string
---@param first? integer
---@param last? integer
---@return integer?, string?, integer?
function Connection:send(data, first, last)
  object.check_role(self, "client", "send")
  data = calls.check_string("send", 1, data)
  first = first == nil and 1 or math.floor(calls.check_number("send", 2, first))
  last = last == nil and -1 or math.floor(calls.check_number("send", 3, last))
  last = math.min(last < 0 and #data + last + 1 or last, #data)
  local done = math.max(first < 0 and #data + first or first - 1, 0)
  local deadline = calls.deadline(self)
  local ok, err = true, nil
  if done < last then
    ok, err = await_room(self, deadline)
  end
  while ok and done < last do
    local size = math.min(last - done, PIECE)
    ok, err = queue(self, size == #data and data or sub(data, done + 1, done + size))
    if ok then
      done, self.sent = done + size, self.sent + size
      ok, err = await_room(self, deadline)
    end
  end
  if ok or err == "timeout" and done == last then
    return done, nil, nil
  end
  return nil, err, done
end

---@param socket evloop.socket.Connection
---@return true|evloop.Promise
function transfer.writable(socket)
  return socket.sending and socket.sending:state() == "pending" and socket.sending or true
end

-- Statistics, and the end

---@return number, number, number
function Connection:getstats()
  return self.received, self.sent, (core.now() - self.born) / 1000
end

---@param received? number
---@param sent? number
---@param age? number
---@return integer
function Connection:setstats(received, sent, age)
  self.received, self.sent = tonumber(received) or self.received, tonumber(sent) or self.sent
  self.born = tonumber(age) and core.now() - age * 1000 or self.born
  return 1
end

---@param stream? evloop.Stream
local function abort(stream)
  if stream then
    stream:abort()
  end
end

---Ends a connection or a handshake that is under way, even if it has just succeeded.
---@param socket evloop.socket.Connection
function transfer.stop_opening(socket)
  if socket.opening then
    socket.opening:cancel()
    socket.opening:next(abort, calls.ignore):unref()
    socket.opening = nil
  end
end

---Takes the stream away once the system has all that was sent, and keeps what has been read.
---@param socket evloop.socket.Connection
---@return evloop.Stream?
function transfer.detach(socket)
  if socket.sending then
    calls.await(socket, socket.sending)
  end
  if socket.stream and core.stream_has_input(socket.stream) then
    fill(socket)
  end
  local stream = socket.stream
  transfer.stop_opening(socket)
  socket.stream, socket.reading, socket.sending = nil, nil, nil
  return stream
end

---It never waits. A piece that is still queued goes on being sent, unless `at_once`.
---@param socket evloop.socket.Connection
---@param at_once? boolean
function transfer.release(socket, at_once)
  local stream = socket.stream
  transfer.stop_opening(socket)
  object.release(socket)
  socket.stream, socket.reading, socket.sending = nil, nil, nil
  if stream and at_once then
    stream:abort()
  elseif stream then
    calls.keep(stream:close())
  end
end

---The collector leaves a stream open while it has work under way, and a silent peer could make that
---last for ever. So that work is ended when its socket is dropped, unless the loop has closed.
---@param socket evloop.socket.Connection
function transfer.collect(socket)
  if type(socket) ~= "table" then
    return
  elseif socket.opening then
    pcall(socket.opening.cancel, socket.opening)
  elseif socket.sending and socket.stream then
    pcall(socket.stream.close, socket.stream)
  end
end

return transfer
