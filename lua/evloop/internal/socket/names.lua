-- Names of hosts and services: `socket.dns`, and the addresses that sockets are given.

local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"

core.internal_code()

local await = core.await

local NO_ADDRESS = "host or service not provided, or not known"
local WILDCARDS = { inet = "0.0.0.0", inet6 = "::" }

---@class evloop.socket.Address
---@field family string
---@field host string an IP address or a path
---@field port? integer

local names = {}

---@param ip string
---@return string
function names.family_of(ip)
  return ip:find(":", 1, true) and "inet6" or "inet"
end

---@param host string
---@param family? string
---@param socket? evloop.socket.Object is closed if the look-up is cancelled
---@return string[]?, string?
local function addresses_of(host, family, socket)
  local found, err, ok = { host }, nil, true
  if host:find("\0", 1, true) then
    return nil, NO_ADDRESS
  elseif not core.is_ip(host) and socket then
    ok, found = calls.await(socket, core.resolve_name(host))
  elseif not core.is_ip(host) then
    found, err = calls.try(await, core.resolve_name(host))
  end
  if not (ok and found) then
    return nil, err or found --[[@as string]]
  end
  local fitting = {}
  for _, ip in ipairs(found) do
    fitting[#fitting + 1] = (not family or names.family_of(ip) == family) and ip or nil
  end
  return fitting[1] and fitting or nil, NO_ADDRESS
end

---@param socket evloop.socket.Object
---@param service string a number or a name
---@return integer?, string?
function names.port(socket, service)
  local port = math.tointeger(tonumber(service))
  if not port and service:find "^%a[%w_-]*$" then
    port = select(2, calls.await(socket, core.service_port(service)))
  end
  if math.type(port) and port >= 0 and port <= 65535 then
    return port
  end
  return nil, "service not supported for socket type"
end

---Checks the host and the service among the arguments of the function that calls this.
---@param socket evloop.socket.Object
---@param method string
---@param position integer of the host
---@param host any
---@param service any
---@return string host, string service
function names.check(socket, method, position, host, service)
  return calls.check_string(method, position, host, 1),
    socket.family == "unix" and "" or calls.check_string(method, position + 1, service, 1)
end

---Of a name's addresses, IPv4 is preferred.
---@param socket evloop.socket.Object
---@param host string
---@param service string
---@return evloop.socket.Address?, string?
function names.address(socket, host, service)
  if socket.family == "unix" then
    return { family = "unix", host = host }
  end
  local port, err = names.port(socket, service)
  if not port then
    return nil, err
  end
  local found, why =
    addresses_of(host == "*" and WILDCARDS[socket.family or "inet"] or host, socket.family, socket)
  if not found then
    return nil, why
  end
  for _, ip in ipairs(found) do
    if names.family_of(ip) == "inet" then
      return { family = "inet", host = ip, port = port }
    end
  end
  return { family = "inet6", host = found[1], port = port }
end

---@class evloop.socket.dns
local dns = {}
names.dns = dns

---@return string?, string?
function dns.gethostname()
  return calls.try(core.host_name)
end

---@param host string
---@return { family: string, addr: string }[]?, string?
function dns.getaddrinfo(host)
  local found, err = addresses_of(calls.check_string("getaddrinfo", 1, host))
  if not found then
    return nil, err
  end
  local list = {}
  for index, ip in ipairs(found) do
    list[index] = { family = names.family_of(ip), addr = ip }
  end
  return list
end

---@param host? string
---@param service? string|integer
---@return string[]?, string?
function dns.getnameinfo(host, service)
  if not (host or service) then
    return nil, NO_ADDRESS
  end
  local found, err =
    addresses_of(host and calls.check_string("getnameinfo", 1, host) or "127.0.0.1")
  local port = math.tointeger(tonumber(service or 0)) or await(core.service_port(service))
  if not (found and port) then
    return nil, err
  end
  local hosts, service_name = {}, nil
  for index, ip in ipairs(found) do
    hosts[index], service_name = await(core.address_names(ip, port))
  end
  if service then
    return host and hosts or {}, service_name
  end
  return hosts
end

---@param host string
---@return table?, string?
local function host_entry(host)
  local found, err = addresses_of(host, "inet")
  if not found then
    return nil, err == NO_ADDRESS and "host not found" or err
  elseif not core.is_ip(host) then
    return { name = host, alias = {}, ip = found }
  end
  local name = await(core.address_names(host, 0))
  return name ~= host and { name = name, alias = {}, ip = found } or nil, "host not found"
end

---@param host string
---@return string?, table|string|nil
function dns.toip(host)
  local entry, err = host_entry(calls.check_string("toip", 1, host))
  return entry and entry.ip[1], entry or err
end

---@param host string
---@return string?, table|string|nil
function dns.tohostname(host)
  local entry, err = host_entry(calls.check_string("tohostname", 1, host))
  return entry and entry.name, entry or err
end

return names
