-- One connection to the server: its task, which takes requests in turn, and its time-outs.

local core = require "evloop.core"
local ev = require "evloop"
local exchange = require "evloop.http.exchange"
local http_core = require "evloop.http_core"

core.internal_code()

local await, spawn = ev.await, core.spawn_unnamed
local Request, respond = exchange.Request, exchange.respond
local take_request, wait = http_core.take_request, http_core.wait

-- A request that is over at once needs no `await`, but only that lets other tasks have their turn.
local MAX_IN_A_ROW <const> = 8

---@alias evloop.HttpPhase
---| "new" # no byte of a request has come yet
---| "idle" # between two requests
---| "head" # a head has begun
---| "busy" # a request's task runs, or the last bytes are being sent
---| "discarding" # input is read and dropped
---| "upgraded" # it belongs to another protocol

-- The option that limits each phase.
local TIMEOUT_OF =
  { new = "head", idle = "idle", head = "head", busy = "body", discarding = "head" }

-- The status for each error of a request's body that leaves the client able to hear it.
local STATUS_OF = { limit = 413, protocol = 400, eof = 400 }

---What the server and the protocol of an upgrade tell each other.
---@class evloop.HttpUpgrade
---@field begun boolean whether the server has begun to close
---@field state? any the protocol's, which is passed to its two functions
---@field callback? fun(state: any) is called when the server begins to close
---@field is_departure? fun(state: any, err: any): boolean whether the peer has only gone

---@class evloop.HttpServerConnection
---@field server evloop.HttpServerState
---@field stream evloop.Stream
---@field host? string
---@field port? integer
---@field phase evloop.HttpPhase
---@field since number|false when `check` first saw this phase, or this much progress
---@field progress? integer bytes of the body and of replies, as `check` last saw them
---@field awaited? evloop.Promise what the connection's task waits for: input, or a request's task
---@field refusal? integer the status for which that was cancelled
---@field dropped? boolean the stream has been aborted
---@field is_last? boolean no request follows the one that has begun
---@field closing? evloop.HttpUpgrade
---@field session? evloop.Promise what the function of an upgrade has returned
---@field request evloop.HttpRequest|false the fields from here on are those of one request
---@field plain boolean it has no body, nor a stream for one
---@field keep? boolean whether another may follow; `nil` until the reply has begun
---@field length? integer|"chunked" `nil` if it has no body
---@field expects? boolean the client waits for 100 Continue
---@field body? evloop.Stream
---@field out? evloop.Stream
---@field has_source? boolean its reply comes from a stream
---@field watch? { input: evloop.Promise, reaction: evloop.Promise, ended: boolean? }
local Connection = {}
Connection.__index = Connection

---@param server evloop.HttpServerState
---@param stream evloop.Stream
---@return evloop.HttpServerConnection
function Connection.new(server, stream)
  core.mark_served(stream)
  -- The system no longer tells the address once the peer has gone.
  local connected, host, port = pcall(stream.peer, stream)
  return setmetatable({
    server = server,
    stream = stream,
    host = connected and host or nil,
    port = port,
    phase = "new",
    since = false,
    awaited = nil,
    request = false, -- not nil, or the table would be rehashed after each collection
    plain = true,
  }, Connection)
end

-- The connection's task

---@param phase evloop.HttpPhase
function Connection:enter(phase)
  self.phase, self.since = phase, false
end

---Reads and drops `count` bytes. Returns whether there were that many.
---@param count integer
---@return boolean
function Connection:discard(count)
  self:enter "discarding"
  while count > 0 do
    self.awaited = self.stream:read(count)
    local bytes = await(self.awaited)
    if not bytes then
      return false
    end
    count = count - #bytes
  end
  return true
end

---Tidies up after a request. Returns whether the next one may be taken.
---@return boolean
function Connection:finish_request()
  local left, keep = exchange.left_to_discard(self), self.keep
  exchange.release(self)
  self.request, self.body, self.out, self.expects, self.refusal = false, nil, nil, nil, nil
  self.plain, self.keep = true, nil
  if self.dropped or not left or left > 0 and not (keep and self:discard(left)) then
    return false
  end
  self.length = nil
  return keep == true
end

---Notes that the request has a body. Returns false if that is known to be too long.
---@param length integer|"chunked"
---@param expects boolean
---@return boolean
function Connection:admit_body(length, expects)
  self.length, self.expects, self.plain = length, expects, false
  return length == "chunked" or length <= self.server.max_body
end

---Returns once no more requests are to be served. It raises if one fails, or a wait does.
function Connection:serve()
  local stream, server = self.stream, self.server
  local max_head = server.max_head
  local in_a_row, progress = 0, nil
  while true do
    local request, second, third = take_request(stream, Request, self, max_head, progress)
    if request then
      progress = nil
      self.phase = "busy" -- one at a time, which takes fewer instructions
      self.since = false
      self.request = request
      if second and not self:admit_body(second, third) then
        return self:refuse(413)
      end
      local task = spawn(respond, self, request)
      in_a_row = in_a_row + 1
      if self.request or in_a_row == MAX_IN_A_ROW then
        self.awaited, in_a_row = task, 0
        await(task)
        if self.request and not self:finish_request() then
          return
        end
      end
      self.phase = "idle"
      self.since = false
    elseif request == false then
      return self:refuse(second, third)
    else
      self.awaited, in_a_row, progress = second, 0, third
      if progress then
        self.since = self.phase ~= "idle" and self.since
        self.phase, self.is_last = "head", not server.keeps_alive
      elseif server.closing then
        self:end_if_idle()
      end
      if not await(second) then
        return
      end
    end
  end
end

---@param status integer
---@param cause? string
function Connection:refuse(status, cause)
  exchange.write_refusal(self, status, cause)
  self.length = self.length or "chunked" -- more input may be on its way
end

---@param err any
---@return any
local function code_of(err)
  return type(err) == "table" and rawget(err, "code")
end

---Returns whether the client has caused the error, and the status that tells it so.
---@param err any
---@return boolean
---@return integer?
function Connection:blame(err)
  local code = code_of(err)
  if core.is_departure(self.stream, err) then -- or a stream that is layered on it
    return true, STATUS_OF[code]
  end
  -- When a body fails, so does what it was being passed to, and whatever comes back from there.
  local is_stopped = self.dropped
    or self.refusal ~= nil
    or self.body ~= nil and self.keep ~= nil and http_core.body_has_failed(self.body)
  return is_stopped and (code == "cancelled" or code == "closed"), self.refusal
end

---The queue may still hold replies to earlier requests, which a reset would discard.
function Connection:flush_and_drop()
  pcall(await, self.stream:flush())
  self:drop()
end

---Deals with what `serve` has raised. Returns whether more requests may be served.
---@param err any
---@return boolean
function Connection:recover(err)
  if not self.request then
    if self.refusal then
      self:refuse(self.refusal)
    end
    return false
  end
  local by_client, status = self:blame(err)
  if not by_client then
    core.report(self.awaited)
    status = self.refusal or 500
  end
  if self.dropped or self.keep ~= nil and code_of(err) == "cancelled" then
    self:drop()
  elseif self.keep ~= nil or not status then
    self:flush_and_drop()
  else
    self:enter "busy"
    await(exchange.write_refusal(self, status, nil, status == 500))
  end
  local more = self:finish_request()
  self:enter "idle"
  return more
end

---A client that is still sending would get a reset if the socket closed, and might never read its
---reply. So its input is dropped until it closes too.
function Connection:close()
  local stream = self.stream
  self:enter "busy"
  if self.length or http_core.buffered(stream) > 0 and not self.closing then
    await(stream:shutdown())
    pcall(self.discard, self, math.maxinteger)
    self:enter "busy"
  end
  await(stream:close())
end

function Connection:shake_hands()
  self.awaited = self.server.start_tls(self.stream)
  await(self.awaited)
  self.since = false
end

---The body of the connection's task.
function Connection:run()
  local more = not self.server.start_tls or pcall(self.shake_hands, self)
  while more do
    local ok, result = pcall(self.serve, self)
    if ok then
      break
    end
    ok, result = pcall(self.recover, self, result)
    more = ok and result
  end
  exchange.release(self)
  self.request, self.body, self.out, self.awaited = false, nil, nil, self.session
  if not self.session then
    return self:finish()
  end
  -- A session may be idle for days, and a handler holds far less memory than a task that waits.
  local function after_session()
    self:check_session()
    self:finish()
  end
  self.session:next(after_session, after_session)
  if self.dropped then
    self.session:cancel()
  end
end

function Connection:check_session()
  local ok, err = pcall(await, self.session)
  local closing = self.closing --[[@as evloop.HttpUpgrade]]
  if not ok then
    if
      not (self:blame(err) or closing.is_departure and closing.is_departure(closing.state, err))
    then
      core.report(self.session)
    end
    self:drop()
  end
end

function Connection:finish()
  if self.dropped or not pcall(self.close, self) then
    self.stream:abort()
    pcall(await, self.stream:close()) -- receives the failure of a write
  end
  self.server:forget(self)
end

-- Calls from other tasks

---Cancels whatever the connection is doing, and resets it.
function Connection:drop()
  self.dropped = true
  if self.awaited then
    self.awaited:cancel()
  end
  if self.out then
    self.out:abort()
  end
  self.stream:abort()
end

---Ends the connection if it is between two requests, and no byte of the next has arrived.
---@return boolean
function Connection:end_if_idle()
  local input = self.awaited --[[@as evloop.Promise]]
  return self.phase == "idle" and input:state() == "pending" and input:cancel()
end

---Gives the connection to another protocol, and returns what tells that of the server's close.
---@return evloop.HttpUpgrade
function Connection:upgrade()
  self:enter "upgraded"
  self.closing = { begun = self.server.closing }
  return self.closing
end

function Connection:begin_closing()
  local closing = self.closing
  if not closing then
    self:end_if_idle()
  elseif not closing.begun then
    closing.begun = true
    if closing.callback and self.phase == "upgraded" then
      spawn(closing.callback, closing.state)
    end
  end
end

local function ignore() end

---Whether an operation would have to wait. It is withdrawn, and its outcome does not matter.
---@param probe evloop.Promise
---@return boolean
local function would_wait(probe)
  local state = probe:state()
  if state == "rejected" then
    probe:catch(ignore)
  end
  return state == "pending" and probe:cancel()
end

---@return integer
function Connection:count_progress()
  local received = self.body and select(2, http_core.body_state(self.body)) or 0
  return received + self.stream:bytes_written()
end

---Whether the client owes bytes of a body that the handler has begun to read.
---@return boolean
function Connection:lacks_body()
  return self.body ~= nil and not exchange.has_whole_body(self) and would_wait(wait(self.stream, 1))
end

---A request has made no progress. That is the client's fault only if the server waits for it.
function Connection:check_stall()
  -- The system tells of room only once there is a lot of it, but a flush tries at once.
  local is_blocked = would_wait(self.stream:flush())
  local lacks_body = not is_blocked and self:lacks_body()
  if self:count_progress() ~= self.progress then
    return
  elseif is_blocked or self.watch and self.watch.ended then
    self:drop()
  elseif lacks_body and self.awaited:cancel() then
    self.refusal = 408
  end
end

---Applies the time-outs. The server calls this now and then, so a request need not read the clock.
---@param now number
---@param polled_at number all input from before this time has been taken in
function Connection:check(now, polled_at)
  local phase = self.phase
  if phase == "upgraded" or self.dropped then
    return
  elseif phase == "busy" then
    exchange.watch_peer(self)
    local progress = self:count_progress()
    if progress ~= self.progress then
      self.progress, self.since = progress, false
    end
  end
  if not self.since then
    self.since = now
  elseif polled_at - self.since >= self.server.timeouts[TIMEOUT_OF[phase]] then
    if phase == "busy" then
      self.since = now
      self:check_stall()
    elseif self.awaited:cancel() and phase == "head" then
      self.refusal = 408
    end
  end
end

return Connection
