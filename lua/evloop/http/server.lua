-- The HTTP server: its options, accepting, the one timer for all time-outs, and closing.

local Connection = require "evloop.http.connection"
local core = require "evloop.core"
local ev = require "evloop"
local net = require "evloop.net"
local options = require "evloop.internal.options"

core.internal_code()

local await, sleep, spawn = ev.await, ev.sleep, ev.spawn

-- How long the server waits after it could not accept, such as for lack of descriptors.
local ACCEPT_RETRY_MS = 50

-- A trouble that lasts is reported this often.
local REPORT_INTERVAL_MS = 60000

-- When the server closes, a client that has only just connected has this long to begin its
-- request. Requests have as long when a `<close>` variable ends.
local GRACE_MS = 250

-- The most waiting clients that are let in as the server closes, in case more keep coming.
local MAX_BACKLOG = 4096

local MAX_HEAD_SIZE = (1 << 24) - 1

local OWN_TYPES = {
  tls = "table",
  max_head = "number",
  max_body = "number",
  max_connections = "number",
  timeouts = "table",
}

local TIMEOUT_TYPES = { head = "number", idle = "number", body = "number" }

---@class evloop.HttpServerOptions: evloop.ListenOptions
---@field tls? evloop.TlsOptions
---@field max_head? integer bytes; the default is 64 KiB
---@field max_body? number bytes; the default is 8 MiB, and `math.huge` is no limit
---@field max_connections? number the default is as many as there are descriptors for
---@field timeouts? { head: number?, idle: number?, body: number? } 10, 60 and 30 s by default

---@class evloop.HttpServerState
---@field handler function
---@field listener evloop.Listener
---@field start_tls? fun(stream: evloop.Stream): evloop.Promise
---@field max_head integer
---@field max_body integer
---@field max_connections integer
---@field timeouts table<string, number>
---@field connections table<evloop.HttpServerConnection, true>
---@field count integer of those
---@field keeps_alive boolean false while it is closing, or a client waits for room
---@field closing boolean
---@field forget fun(self: evloop.HttpServerState, ended: evloop.HttpServerConnection)
---@field cancelling? boolean the time for closing is up
---@field vacancy? evloop.Promise fulfilled when a connection ends
---@field checker? evloop.Promise the task that applies the time-outs
---@field idle? evloop.HttpServerConnection[] those idle at its last check, the oldest last
---@field deadlines evloop.Promise[] the timers of `close`
---@field reported_at number
---@field ended evloop.Promise

---An HTTP server. It can be awaited until it has ended, and closed with `<close>`.
---@class evloop.HttpServer
---@field private state evloop.HttpServerState
---@field private where table
local Server = { __name = "HTTP server" }
Server.__index = Server

---@param state evloop.HttpServerState
---@param failed evloop.Promise
local function report_seldom(state, failed)
  if ev.now() - state.reported_at >= REPORT_INTERVAL_MS then
    state.reported_at = ev.now()
    core.report(failed)
  end
end

-- Connections

---A time-out comes late by at most a fifth of the shortest one, and at most 2 s.
---@param state evloop.HttpServerState
local function check_connections(state)
  local timeouts = state.timeouts
  local interval = math.min(timeouts.head, timeouts.idle, timeouts.body, 10000) / 10
  repeat
    await(sleep(math.max(interval, 1)))
    -- The loop may have been held up, so it first takes in what has arrived by this time.
    local polled_at = ev.now()
    await(sleep(0))
    local now = ev.now()
    for connection in pairs(state.connections) do
      connection:check(now, polled_at)
    end
    state.idle = nil
  until state.count == 0
  state.checker = nil
end

---@param state evloop.HttpServerState
---@param connection evloop.HttpServerConnection
local function forget(state, connection)
  state.connections[connection], state.count = nil, state.count - 1
  if state.vacancy then
    state.vacancy:resolve()
  end
end

---@param state evloop.HttpServerState
---@param stream evloop.Stream
local function admit(state, stream)
  if state.cancelling then
    stream:abort()
    return
  end
  local connection = Connection.new(state, stream)
  state.connections[connection], state.count = true, state.count + 1
  state.checker = state.checker or spawn(check_connections, state):unref()
  spawn(connection.run, connection)
end

---@param state evloop.HttpServerState
---@param ms? number
local function await_vacancy(state, ms)
  state.vacancy = ms and sleep(ms) or ev.promise()
  await(state.vacancy)
  state.vacancy = nil
end

---@param state evloop.HttpServerState
---@return evloop.HttpServerConnection[]
local function list_idle(state)
  local idle = {}
  for connection in pairs(state.connections) do
    if connection.phase == "idle" and connection.since then
      idle[#idle + 1] = connection
    end
  end
  table.sort(idle, function(a, b)
    return a.since > b.since
  end)
  return idle
end

---Only a check notes that a connection is idle, so one list serves until the next.
---@param state evloop.HttpServerState
---@return boolean found
local function end_longest_idle(state)
  local idle, long_ago = state.idle or list_idle(state), ev.now() - ACCEPT_RETRY_MS
  state.idle = idle
  for index = #idle, 1, -1 do
    local connection = idle[index]
    if connection.since and connection.since >= long_ago then
      break
    end
    idle[index] = nil
    if connection.since and connection:end_if_idle() then
      return true
    end
  end
  return false
end

---Waits a little for a connection to end. One that has been idle for a while gives way to a client
---that waits. One that has not may have a request on its way, so its next reply closes it instead.
---@param state evloop.HttpServerState
local function make_room(state)
  state.keeps_alive = end_longest_idle(state) and not state.closing
  await_vacancy(state, ACCEPT_RETRY_MS)
  state.keeps_alive = not state.closing
end

---@param state evloop.HttpServerState
local function accept_all(state)
  while true do
    local accepting = state.listener:accept()
    local ok, result = pcall(await, accepting)
    if ok then
      while state.count >= state.max_connections and not state.closing do
        make_room(state)
      end
      admit(state, result)
    elseif state.closing or result.code == "closed" or result.code == "cancelled" then
      return
    else
      report_seldom(state, accepting)
      make_room(state)
    end
  end
end

---The server's task. Ctrl-C cancels it, together with every other task.
---@param state evloop.HttpServerState
local function run(state)
  local _ <close> = setmetatable({}, {
    __close = function()
      state.closing = true
      state.listener:close()
      for _, deadline in ipairs(state.deadlines) do
        deadline:cancel()
      end
      state.ended:resolve()
    end,
  })
  accept_all(state)
  while state.count > 0 do
    await_vacancy(state)
  end
  if state.checker then
    state.checker:cancel()
    pcall(await, state.checker)
  end
end

-- Closing

---@param state evloop.HttpServerState
local function end_silent(state)
  for connection in pairs(state.connections) do
    if connection.phase == "new" and connection.awaited:state() == "pending" then
      connection.awaited:cancel()
    end
  end
end

---@param state evloop.HttpServerState
local function cancel_all(state)
  state.cancelling = true
  for connection in pairs(state.connections) do
    connection:drop()
  end
end

---@param state evloop.HttpServerState
---@param timer evloop.Promise
---@param action fun(state: evloop.HttpServerState)
local function schedule(state, timer, action)
  table.insert(state.deadlines, timer)
  timer:next(function()
    action(state)
  end)
end

---Closing a listener resets the connections in its backlog, whose requests may have begun.
---@param listener evloop.Listener
---@return evloop.Stream[]
local function take_backlog(listener)
  local streams = {}
  for index = 1, MAX_BACKLOG do
    local accepting = listener:accept()
    if accepting:state() == "pending" then
      accepting:cancel()
    end
    local ok, stream = pcall(await, accepting)
    if not ok then
      break
    end
    streams[index] = stream
  end
  return streams
end

---@param state evloop.HttpServerState
local function begin_closing(state)
  state.closing, state.keeps_alive = true, false
  schedule(state, sleep(GRACE_MS), end_silent)
  for connection in pairs(state.connections) do
    connection:begin_closing()
  end
  local streams = take_backlog(state.listener)
  state.listener:close()
  for _, stream in ipairs(streams) do
    admit(state, stream)
  end
  if state.vacancy then
    state.vacancy:resolve()
  end
end

---Stops accepting, closes idle connections, tells WebSockets that the server is going away, and
---lets requests finish. After `ms`, it cancels what is left. A promise that the server has ended.
---@param ms? number
---@return evloop.Promise
function Server:close(ms)
  options.check_self("close", self, Server)
  local state = self.state
  local timer = ms ~= nil and options.pass_on("close", sleep, ms)
  if timer and state.ended:state() == "pending" then
    schedule(state, timer, cancel_all)
  end
  if not state.closing then
    spawn(begin_closing, state)
  end
  return self:__await()
end

---@param err any
function Server:__close(err)
  options.check_self("__close", self, Server)
  core.await_closing(self:close(GRACE_MS), err)
end

---Each waiter gets a promise of its own, so that cancelling that leaves the others alone.
---@return evloop.Promise
function Server:__await()
  options.check_self("__await", self, Server)
  return self.state.ended:next()
end

---The host and the port, or the path.
---@return string
---@return integer?
function Server:address()
  options.check_self("address", self, Server)
  local host, port = table.unpack(self.where)
  return host, port
end

-- Starting

---@param value? number
---@param least integer
---@param most number
---@return boolean
local function is_count(value, least, most)
  return not value or value >= least and value <= most and value == math.floor(value)
end

---@param own table
---@return string? problem
local function problem_with(own)
  if not is_count(own.max_head, 1, MAX_HEAD_SIZE) then
    return ("option 'max_head' must be a whole number from 1 to %d"):format(MAX_HEAD_SIZE)
  elseif not is_count(own.max_body, 0, math.huge) then
    return "option 'max_body' must be a whole number of bytes, or math.huge"
  elseif not is_count(own.max_connections, 1, math.huge) then
    return "option 'max_connections' must be a whole number above 0, or math.huge"
  elseif own.tls and own.tls.server == false then
    return "option 'tls' is for a server"
  end
  for name, ms in pairs(own.timeouts or {}) do
    if ms <= 0 or ms ~= ms then
      return ("the time-out '%s' must be above 0"):format(name)
    end
  end
end

---@param state evloop.HttpServerState
---@param given evloop.TlsOptions
local function use_tls(state, given)
  local tls = require "evloop.tls"
  local settings = options.copy(given, { server = true, alpn = { "http/1.1" } })
  tls.check(settings)
  function state.start_tls(stream)
    local shaking = tls.wrap(stream, settings)
    -- A certificate's file may have been replaced by a bad one.
    if shaking:state() == "rejected" and not pcall(tls.check, settings) then
      report_seldom(state, shaking)
    end
    return shaking
  end
end

---Starts a server, which runs `handler(request)` as a task for each request. Raises an error
---object if it cannot listen.
---@param given evloop.HttpServerOptions
---@param handler function
---@return evloop.HttpServer
local function serve(given, handler)
  options.check_type("serve", 1, given, "table")
  options.check_type("serve", 2, handler, "function")
  local own, where = {}, {}
  for name, value in pairs(given) do
    (OWN_TYPES[name] and own or where)[name] = value
  end
  options.check("serve", own, OWN_TYPES)
  options.check("serve", own.timeouts or {}, TIMEOUT_TYPES)
  local problem = problem_with(own)
  options.refuse("serve", problem, problem or "")
  local state = {
    handler = handler,
    max_head = math.tointeger(own.max_head or (64 << 10)),
    max_body = math.tointeger(own.max_body or (8 << 20)) or math.maxinteger,
    max_connections = own.max_connections or math.huge,
    timeouts = options.copy(own.timeouts or {}, { head = 10000, idle = 60000, body = 30000 }),
    connections = {},
    count = 0,
    keeps_alive = true,
    closing = false,
    forget = forget,
    deadlines = {},
    reported_at = -math.huge,
    ended = ev.promise(),
  }
  if own.tls then
    options.pass_on("serve", use_tls, state, own.tls)
  end
  state.listener = options.pass_on("serve", net.listen, where)
  local server = setmetatable({ state = state, where = { state.listener:address() } }, Server)
  spawn(run, state)
  return server
end

return { serve = serve }
