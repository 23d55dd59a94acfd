-- The methods `setoption` and `getoption`, which turn values into the system's bytes and back.

local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"
local object = require "evloop.internal.socket.object"

core.internal_code()

---@param ip any
---@return string
local function pack_ipv4(ip)
  if ip ~= "*" and not (type(ip) == "string" and core.is_ip(ip) and not ip:find ":") then
    calls.refuse("setoption", 2, "invalid ip address", 2)
  end
  return ip == "*" and "\0\0\0\0" or ("BBBB"):pack(ip:match "(%d+).(%d+).(%d+).(%d+)")
end

local FLAG = {
  type = "boolean",
  pack = function(on)
    return ("i"):pack(on and 1 or 0)
  end,
  unpack = function(bytes)
    return bytes:find "[^\0]" ~= nil
  end,
}

local NUMBER = {
  type = "number",
  pack = function(number)
    return ("i"):pack(math.floor(number))
  end,
  unpack = function(bytes)
    return (("i" .. #bytes):unpack(bytes))
  end,
}

local INTERFACE = {
  type = "string",
  pack = pack_ipv4,
  unpack = function(bytes)
    return ("%d.%d.%d.%d"):format(bytes:byte(1, 4))
  end,
}

local MEMBERSHIP = {
  type = "table",
  pack = function(group)
    return pack_ipv4(group.multiaddr) .. pack_ipv4(group.interface)
  end,
}

-- The system is told only of a linger of 0, which resets. Any other would block the loop in close.
local LINGER = {
  type = "table",
  pack = function(linger, socket)
    if type(linger.on) ~= "boolean" or not tonumber(linger.timeout) then
      calls.refuse("setoption", 2, "boolean 'on' and number 'timeout' fields expected", 1)
    end
    socket.linger = { on = linger.on, timeout = math.floor(linger.timeout) }
    local field = "i" .. #(core.socket_option(socket.fd, "linger") or "four") // 2
    return field:rep(2):pack(linger.on and socket.linger.timeout == 0 and 1 or 0, 0)
  end,
  unpack = function(_, socket)
    local linger = socket.linger or { on = false, timeout = 0 }
    return { on = linger.on, timeout = linger.timeout }
  end,
}

local FORMS = {
  ["broadcast"] = FLAG,
  ["dontroute"] = FLAG,
  ["ip-add-membership"] = MEMBERSHIP,
  ["ip-drop-membership"] = MEMBERSHIP,
  ["ip-multicast-if"] = INTERFACE,
  ["ip-multicast-loop"] = FLAG,
  ["ip-multicast-ttl"] = NUMBER,
  ["ipv6-multicast-hops"] = NUMBER,
  ["ipv6-multicast-loop"] = FLAG,
  ["ipv6-unicast-hops"] = NUMBER,
  ["ipv6-v6only"] = FLAG,
  ["keepalive"] = FLAG,
  ["linger"] = LINGER,
  ["recv-buffer-size"] = NUMBER,
  ["reuseaddr"] = FLAG,
  ["reuseport"] = FLAG,
  ["send-buffer-size"] = NUMBER,
  ["tcp-keepcnt"] = NUMBER,
  ["tcp-keepidle"] = NUMBER,
  ["tcp-keepintvl"] = NUMBER,
  ["tcp-nodelay"] = FLAG,
}

local methods = {}

---@param socket evloop.socket.Object
---@param name string
---@param value any
---@return integer?, string?
function methods.setoption(socket, name, value)
  local form = FORMS[name]
  if not form then
    calls.refuse("setoption", 1, ("unsupported option `%s'"):format(name))
  elseif type(value) ~= form.type then
    calls.refuse("setoption", 2, ("%s expected, got %s"):format(form.type, type(value)))
  end
  if not core.socket_option(socket.fd, name, form.pack(value, socket)) then
    return nil, "setsockopt failed"
  end
  return 1
end

---@param socket evloop.socket.Object|evloop.socket.Connection
---@param name string
---@return any, string?
function methods.getoption(socket, name)
  local form = FORMS[name]
  if name == "error" then
    getmetatable(socket).writable(socket)
    if socket.closed or socket.fd < 0 and socket.role ~= "client" then
      return nil, "getsockopt failed"
    end
    return object.take_failure(socket)
  elseif not (form and form.unpack) then
    calls.refuse("getoption", 1, ("unsupported option `%s'"):format(name))
  end
  local bytes = core.socket_option(socket.fd, name)
  if not bytes then
    return nil, "getsockopt failed"
  end
  return form.unpack(bytes, socket)
end

return methods
