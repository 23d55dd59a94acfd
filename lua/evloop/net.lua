local core = require "evloop.core"
local options = require "evloop.internal.options"

core.internal_code()

local await, sleep = core.await, core.sleep

-- How long one address may keep a connection waiting before the next is tried beside it.
local HEAD_START_MS = 250

-- The longest pause between two tries at a Unix socket whose backlog is full.
local BACKLOG_RETRY_MS = 32

-- How long `serve` waits after it could not accept, such as for lack of descriptors.
local ACCEPT_RETRY_MS = 50

-- The longest idle time that Linux takes.
local MAX_KEEPALIVE_MS = 32767000

local CONNECT_TYPES =
  { host = "string|table", port = "number|string", path = "string", keepalive = "number" }

local LISTEN_TYPES = {
  host = "string",
  port = "number|string",
  path = "string",
  reuse_port = "boolean",
  backlog = "number",
  ipv6_only = "boolean",
  permissions = "number",
  keepalive = "number",
}

---A two-way flow of bytes over TCP, a Unix socket or TLS, or a one-way flow over a pipe or a file.
---It can be closed with `<close>`. Every read gives a promise, of `nil` at a clean end of input.
---@class evloop.Stream
---Whatever has arrived, up to `max` bytes.
---@field read fun(self: evloop.Stream, max?: integer): evloop.Promise
---Exactly `count` bytes. If the input ends first it rejects with `"eof"`, and the bytes stay.
---@field read_exactly fun(self: evloop.Stream, count: integer): evloop.Promise
---A line without its `\n` or `\r\n`. The default limit is 16 MiB.
---@field read_line fun(self: evloop.Stream, limit?: integer): evloop.Promise
---The bytes before `separator`, which is dropped. The default limit is 16 MiB.
---@field read_until fun(self: evloop.Stream, separator: string, limit?: integer): evloop.Promise
---All the rest. The default limit is 1 GiB.
---@field read_all fun(self: evloop.Stream, limit?: integer): evloop.Promise
---An iterator that awaits each line.
---@field lines fun(self: evloop.Stream, limit?: integer): fun(): string?
---Queues the bytes. The promise is pending only while more than 64 KiB are queued.
---@field write fun(self: evloop.Stream, ...: string|number): evloop.Promise
---A promise that the system has every byte queued so far.
---@field flush fun(self: evloop.Stream): evloop.Promise
---Sends the input `to` a stream, up to its end or `count` bytes, and closes neither stream. A
---promise of the number of bytes. If it fails or is cancelled, its error has that in `.count`.
---@field pipe_to fun(self: evloop.Stream, to: evloop.Stream, count?: integer): evloop.Promise
---How many bytes of output the system has taken so far.
---@field bytes_written fun(self: evloop.Stream): integer
---For a file: moves as Lua's `file:seek` does, and gives a promise of the new position.
---@field seek fun(self: evloop.Stream, whence?: seekwhence, offset?: integer): evloop.Promise
---For a file: a promise that every byte queued so far is on the disk.
---@field sync fun(self: evloop.Stream): evloop.Promise
---For a file: a promise of its `evloop.FileStatus`, after the writes queued so far.
---@field stat fun(self: evloop.Stream): evloop.Promise
---Sends what is queued and then the end of input. Reading goes on.
---@field shutdown fun(self: evloop.Stream): evloop.Promise
---Sends what is queued, and closes. It gives up after `ms`, or else once a socket's peer has
---taken nothing for 60 s, and then resets the connection.
---@field close fun(self: evloop.Stream, ms?: number): evloop.Promise
---Closes at once, resets a connection, and returns the number of queued bytes that it drops.
---@field abort fun(self: evloop.Stream): integer
---Stops the stream from keeping the loop alive, and returns it.
---@field unref fun(self: evloop.Stream): evloop.Stream
---This end of a socket: a host and a port, or a path.
---@field address fun(self: evloop.Stream): string?, integer?
---The other end.
---@field peer fun(self: evloop.Stream): string?, integer?
---The number of its descriptor, which stays the stream's.
---@field fd fun(self: evloop.Stream): integer

---A listening socket. It can be closed with `<close>`.
---@class evloop.Listener
---A promise of the next connection's stream.
---@field accept fun(self: evloop.Listener): evloop.Promise
---A host and a port, or a path.
---@field address fun(self: evloop.Listener): string, integer
---The number of its descriptor, which stays the listener's.
---@field fd fun(self: evloop.Listener): integer
---Stops listening. Connections that have been accepted stay open.
---@field close fun(self: evloop.Listener)
---Stops the listener from keeping the loop alive, and returns it.
---@field unref fun(self: evloop.Listener): evloop.Listener
local Listener = core.listener_methods()

---A UDP socket. It can be closed with `<close>`.
---@class evloop.Udp
---A promise of the next datagram, and of its sender's host and port.
---@field receive fun(self: evloop.Udp): evloop.Promise
---The host and the port that it is bound to.
---@field address fun(self: evloop.Udp): string, integer
---The number of its descriptor, which stays the socket's.
---@field fd fun(self: evloop.Udp): integer
---Joins a multicast group. The interface is its address for IPv4, and its name for IPv6.
---@field join fun(self: evloop.Udp, group: string, interface?: string)
---Leaves a group that was joined with the same arguments.
---@field leave fun(self: evloop.Udp, group: string, interface?: string)
---@field close fun(self: evloop.Udp)
---Stops the socket from keeping the loop alive, and returns it.
---@field unref fun(self: evloop.Udp): evloop.Udp
local Udp = core.udp_methods()

---@class evloop.ConnectOptions
---@field host? string|string[] a name or an IP address, or a list of addresses to try
---@field port? integer|string
---@field keepalive? integer the idle milliseconds after which TCP probes the peer
---@field path? string of a Unix socket; on Linux, a zero byte begins an abstract name

---@class evloop.ListenOptions
---@field host? string the default is `"127.0.0.1"`; `"0.0.0.0"` or `"::"` is every interface
---@field port? integer|string the default, 0, is any free one
---@field path? string of a Unix socket, which is removed again on closing
---@field reuse_port? boolean lets several listeners share the port
---@field backlog? integer how many connections may wait; the default is the system's most
---@field ipv6_only? boolean keeps IPv4 clients from `"::"`, and makes `"::1"` the default host
---@field permissions? integer of a Unix socket's file, such as `tonumber("660", 8)`
---@field keepalive? integer the idle milliseconds after which TCP probes a connection's peer

---@class evloop.UdpOptions
---@field host? string the default is `"127.0.0.1"`
---@field port? integer|string the default, 0, is any free one
---@field reuse_port? boolean
---@field broadcast? boolean

---TCP, Unix sockets, UDP and names.
---@class evloop.net
local net = {}

---A promise of the list of a name's IP addresses.
---@type fun(name: string): evloop.Promise
net.resolve = core.resolve_name

---A promise of the list of an IP address's names.
---@param address string
---@return evloop.Promise
function net.reverse(address)
  local names = options.pass_on("reverse", core.reverse, (options.endpoint(address)))
  return names
end

---A stream, a listener or a UDP socket that owns an inherited socket's descriptor. If it raises an
---error object, the descriptor is still the caller's.
---@type fun(fd: integer): evloop.Stream|evloop.Listener|evloop.Udp
net.from_fd = core.from_fd

---@param name string
---@param given table
---@param option string
---@param least integer
---@param most integer
local function check_range(name, given, option, least, most)
  if given[option] then
    local title = ("option '%s'"):format(option)
    return options.pass_on(name, core.check_range, given[option], title, least, most)
  end
end

---@param ms? integer
---@return integer?
local function to_seconds(ms)
  return ms and math.ceil(ms / 1000)
end

---Awaits the look-up of a name. It prefers IPv4, which more peers can reach, unless IPv6 is asked
---for, or the address is for a socket that has only that.
---@param host string
---@param socket? evloop.Udp
---@param ipv6? boolean
---@return string
local function one_address(host, socket, ipv6)
  if core.is_ip(host) then
    return host
  end
  local addresses = await(net.resolve(host))
  local open, own = pcall(Udp.address, socket)
  local only_ipv6 = ipv6 or open and own ~= "::" and own:find(":", 1, true) ~= nil
  for _, address in ipairs(addresses) do
    if (address:find(":", 1, true) ~= nil) == only_ipv6 then
      return address
    end
  end
  return addresses[1]
end

-- Connecting

local function ignore() end

local Attempts = {}

---Ends every attempt but the winner.
function Attempts:__close()
  for _, attempt in ipairs(self) do
    if not attempt:cancel() and attempt:state() == "fulfilled" then
      local aborting = attempt:next(function(stream)
        if stream ~= self.winner then
          stream:close()
        end
      end)
      aborting:unref()
    end
  end
end

---@param hosts string|string[]
---@param port integer
---@param keepalive? integer seconds
---@return evloop.Stream
local function connect_to_any(hosts, port, keepalive)
  local addresses = type(hosts) == "table" and hosts or await(net.resolve(hosts --[[@as string]]))
  local attempts <close> = setmetatable({}, Attempts)
  for index, address in ipairs(addresses) do
    local attempt = core.connect(address, port, keepalive)
    attempts[index] = attempt
    local outcomes = { core.await_any { table.unpack(attempts) } }
    outcomes[1]:catch(ignore):unref() -- it may fail after the race has let go of it
    if addresses[index + 1] then
      outcomes[2], outcomes[3] = attempt, sleep(HEAD_START_MS)
    end
    local ok, stream = pcall(await, core.race(outcomes))
    if ok and stream then
      attempts.winner = stream
      return stream
    elseif not ok and stream.code == "cancelled" then
      error(stream)
    end
  end
  return await(attempts[#attempts])
end

---No event tells of room in a Unix socket's backlog.
---@param path string
---@return evloop.Stream
local function connect_when_possible(path)
  local pause = 1
  while true do
    local attempt = core.connect(path)
    if attempt then
      return await(attempt)
    end
    await(sleep(pause))
    pause = math.min(pause * 2, BACKLOG_RETRY_MS)
  end
end

---A promise of a stream. Each address of a name is tried, until one answers.
---@param host string|evloop.ConnectOptions
---@param port? integer|string
---@return evloop.Promise
function net.connect(host, port)
  ---@type string|string[]|nil
  local hosts = host --[[@as string]]
  local keepalive
  if type(host) == "table" then
    options.check("connect", host, CONNECT_TYPES)
    check_range("connect", host, "keepalive", 1, MAX_KEEPALIVE_MS)
    keepalive = to_seconds(host.keepalive)
    if host.path then
      options.refuse("connect", host.host or host.port, "give a path, or a host and a port")
      options.refuse("connect", keepalive, "option 'keepalive' is not for a path")
      options.refuse("connect", host.path:find "^[^\0]+\0", "the path holds a zero byte")
      local task = core.spawn_for_caller(connect_when_possible, host.path)
      return task
    end
    hosts, port = host.host or "127.0.0.1", host.port
    options.refuse("connect", type(hosts) == "table" and not hosts[1], "the list of hosts is empty")
  else
    options.refuse("connect", type(host) ~= "string", "host or table expected, got " .. type(host))
  end
  hosts, port = options.endpoint(hosts, port)
  options.check_port("connect", port, 1)
  if type(hosts) == "table" then
    local addresses = {}
    for index, address in ipairs(hosts) do
      addresses[index] = options.endpoint(address)
      local is_ip = options.pass_on("connect", core.is_ip, addresses[index])
      options.refuse("connect", not is_ip, ("IP address expected, got '%s'"):format(address))
    end
    hosts = addresses
  elseif options.pass_on("connect", core.is_ip, hosts) then
    return core.connect(hosts, port, keepalive)
  end
  local task = core.spawn_for_caller(connect_to_any, hosts, port, keepalive)
  return task
end

-- Listening

---Listens on a port or a path. Raises an error object if it cannot.
---@param where? evloop.ListenOptions
---@return evloop.Listener
function net.listen(where)
  where = where or {}
  options.check("listen", where, LISTEN_TYPES)
  check_range("listen", where, "backlog", 1, 0x7fffffff)
  check_range("listen", where, "keepalive", 1, MAX_KEEPALIVE_MS)
  check_range("listen", where, "permissions", 0, 0x1ff)
  local backlog, ipv6_only, permissions = where.backlog, where.ipv6_only, where.permissions
  local has_file = where.path and where.path:byte() ~= 0
  options.refuse("listen", permissions and not has_file, "option 'permissions' needs a file's path")
  if where.path then
    options.refuse("listen", where.host or where.port, "give a path, or a host and a port")
    options.refuse("listen", where.keepalive, "option 'keepalive' is not for a path")
    options.refuse("listen", ipv6_only, "option 'ipv6_only' is not for a path")
    return (
      options.pass_on("listen", core.listen, where.path, nil, nil, backlog, nil, nil, permissions)
    )
  end
  local host, port =
    options.endpoint(where.host or ipv6_only and "::1" or "127.0.0.1", where.port or 0)
  options.check_port("listen", port, 0)
  if not options.pass_on("listen", core.is_ip, host) then
    host = one_address(host, nil, ipv6_only)
  end
  options.refuse("listen", ipv6_only and not host:find ":", "option 'ipv6_only' needs an IPv6 host")
  return core.listen(host, port, where.reuse_port, backlog, to_seconds(where.keepalive), ipv6_only)
end

---@param handler function
---@param stream evloop.Stream
local function handle(handler, stream)
  local _ <close> = stream
  await((handler(stream)))
end

---The handler's failure is reported in place of being the group's.
---@param handler function
---@param stream evloop.Stream
local function supervise(handler, stream)
  core.mark_served(stream)
  local task = core.spawn(handle, handler, stream)
  if not pcall(await, task) then
    local _, err = core.shield(pcall, await, task)
    if task:state() == "rejected" and not core.is_departure(stream, err) then
      core.report(task)
    end
  end
end

---@param group evloop.Group
---@param listener evloop.Listener
---@param handler function
local function accept_all(group, listener, handler)
  local _ <close> = listener
  local failing = false
  while true do
    local accepting = listener:accept()
    local ok, result = pcall(await, accepting)
    if ok then
      failing = false
      if group:spawn(supervise, handler, result):state() == "rejected" then
        result:abort() -- the group has been cancelled meanwhile
      end
    elseif result.code == "closed" or result.code == "cancelled" then
      return
    else
      if not failing then
        core.report(accepting)
      end
      failing = true
      await(sleep(ACCEPT_RETRY_MS))
    end
  end
end

---Runs `handler(stream)` as a task for each connection, and closes the stream when that ends. A
---handler's failure is reported, unless it is only that its own peer has gone, and the server goes
---on. The promise settles once the listener is closed and the handlers have ended. Cancelling it
---closes the listener and cancels them.
---@param handler fun(stream: evloop.Stream)
---@return evloop.Promise
function Listener:serve(handler)
  options.check_self("serve", self, Listener)
  options.refuse("serve", type(handler) ~= "function", "function expected, got " .. type(handler))
  return core.group(accept_all, self, handler)
end

-- UDP

---Opens a UDP socket. Raises an error object if it cannot.
---@param where? evloop.UdpOptions
---@return evloop.Udp
function net.udp(where)
  where = where or {}
  options.check(
    "udp",
    where,
    { host = "string", port = "number|string", reuse_port = "boolean", broadcast = "boolean" }
  )
  local host, port = options.endpoint(where.host or "127.0.0.1", where.port or 0)
  options.check_port("udp", port, 0)
  options.pass_on("udp", core.is_ip, host)
  return core.udp(one_address(host), port, where.reuse_port, where.broadcast)
end

---The system's buffer for datagrams empties at the speed of the link, whatever the peer does.
---@param socket evloop.Udp
---@param data string
---@param host? string
---@param port? integer
---@return evloop.Promise
local function send_when_possible(socket, data, host, port)
  host = host and one_address(host, socket)
  while true do
    local sent = core.udp_try_send(socket, data, host, port)
    if sent then
      return sent
    end
    await(sleep(1))
  end
end

---Sends one datagram. The promise settles once the system has it.
---@param data string
---@param host? string not needed after `connect`
---@param port? integer|string
---@return evloop.Promise
function Udp:send(data, host, port)
  options.check_self("send", self, Udp)
  options.check_type("send", 1, data, "string")
  if host ~= nil then
    host, port = options.endpoint(host, port)
    options.check_port("send", port, 1)
  end
  local is_known = host == nil or options.pass_on("send", core.is_ip, host)
  local sent = is_known and core.udp_try_send(self, data, host, port)
    or core.spawn_for_caller(send_when_possible, self, data, host, port)
  return sent
end

---Talks to one peer only, or with no arguments to any again.
---@param host? string
---@param port? integer|string
---@return nil
function Udp:connect(host, port)
  options.check_self("connect", self, Udp)
  if host ~= nil then
    host, port = options.endpoint(host, port)
    options.pass_on("connect", core.is_ip, host)
    options.check_port("connect", port, 0)
  end
  core.udp_set_peer(self, host and one_address(host, self), port)
end

return net
