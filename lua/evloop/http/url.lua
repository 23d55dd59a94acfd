-- URLs as people write them, and links. What two parsers could read in two ways is refused.

local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"

require("evloop.core").internal_code()

local escape, unescape = http_core.escape, http_core.unescape

---@class evloop.Url
---@field scheme string in lower case
---@field host string in lower case, and without brackets
---@field port integer
---@field authority string as in a Host header: no credentials, zone or default port
---@field origin string the scheme, the host and any other port than the default
---@field user? string decoded, as is the password
---@field password? string
---@field target string the path and the query, encoded

local url = {}

local DEFAULT_PORTS = { http = 80, https = 443, ws = 80, wss = 443 }

-- Beside the unreserved bytes, these may stand in a path or a query.
local ALLOWED = "!$&'()*+,;=:@/?[]%"

local SCHEME = "^([A-Za-z][A-Za-z0-9+.-]*):"
local CONTROL = "[\0-\31\127]"
local HAS_CONTROL = "the URL has a line break or other control byte"

---@param digits string up to two, after a "%"
---@return string?
local function encode_lone_percent(digits)
  return #digits < 2 and "%25" .. digits or nil
end

---Leaves what is encoded already as it is.
---@param text string
---@return string
local function encode(text)
  return escape(text:gsub("%%(%x?%x?)", encode_lone_percent), ALLOWED)
end

---@param path string that begins with "/"
---@return string
local function remove_dot_segments(path)
  local kept, dots = {}, nil
  for segment in path:gmatch "/([^/]*)" do
    dots = segment:gsub("%%2[eE]", "."):match "^%.%.?$"
    if not dots then
      kept[#kept + 1] = segment
    elseif dots == ".." then
      kept[#kept] = nil
    end
  end
  kept[#kept + 1] = dots and ""
  return "/" .. table.concat(kept, "/")
end

---@param text string what follows the authority
---@return string
local function target_of(text)
  local path, query = text:match "^([^?#]*)([^#]*)"
  return encode(remove_dot_segments(path) .. query)
end

---@param text string
---@return boolean
local function is_ipv4(text)
  local parts = { text:match "^(%d+)%.(%d+)%.(%d+)%.(%d+)$" }
  for _, part in ipairs(parts) do
    if tonumber(part) > 255 or part:find "^0." then
      return false
    end
  end
  return #parts == 4
end

---@param text string groups of hex digits, with colons between them
---@param bytes string[]
---@return integer? count
local function add_groups(text, bytes)
  for group in (text ~= "" and text .. ":" or ""):gmatch "(.-):" do
    if not group:find "^%x%x?%x?%x?$" then
      return nil
    end
    bytes[#bytes + 1] = string.pack(">I2", tonumber(group, 16))
  end
  return #bytes
end

---The 4 or 16 bytes of an IP address, or `nil` for anything else.
---@param text string
---@return string?
function url.address_bytes(text)
  local start, dotted = text:match "^(.*:)(.*)$"
  dotted = dotted or text
  if is_ipv4(dotted) then
    local a, b, c, d = dotted:match "(%d+).(%d+).(%d+).(%d+)"
    if not start then
      return string.char(a, b, c, d)
    end
    text = ("%s%02x%02x:%02x%02x"):format(start, a, b, c, d)
  end
  local before, after = text:match "^(.-)::(.*)$"
  local left, right = {}, {}
  if not (add_groups(before or text, left) and add_groups(after or "", right)) then
    return nil
  end
  local missing = 8 - #left - #right
  if before and missing > 0 or not before and missing == 0 then
    return table.concat(left) .. ("\0\0"):rep(missing) .. table.concat(right)
  end
end

---@param name string in lower case
---@return string? problem
local function problem_with_name(name)
  local last = ("." .. name):gsub("%.$", ""):match "^.*%.(.*)$"
  if name == "" then
    return "the URL has no host"
  elseif name:find "[\128-\255]" then
    return "the URL's host is not ASCII: write it in its xn-- form"
  elseif name:find "[^a-z0-9._-]" then
    return ("the URL's host has a '%s' in it"):format(name:match "[^a-z0-9._-]")
  elseif name:find "^%." or name:find "%.%." then
    return "the URL's host has an empty label"
  elseif (last:find "^%d+$" or last:find "^0x%x*$") and not is_ipv4(name) then
    return "the URL's host is ambiguous: an IPv4 address is four decimal numbers from 0 to 255"
  end
end

---@param place string a host, and perhaps a port
---@return string? host with its brackets, but without a zone
---@return string port_or_problem
---@return string? zone
local function split_place(place)
  local literal, port = place:match "^%[(.*)%]:?(.*)$"
  if literal then
    local address, zone = literal:match "^(.-)%%25([%w._-]+)$"
    address = address or literal
    if #(url.address_bytes(address) or "") ~= 16 or place:find "%][^:]" then
      return nil, "the URL's host is not an IPv6 address in brackets"
    end
    return "[" .. address:lower() .. "]", port, zone
  elseif place:find "^[^:]*:.*:" then
    return nil, "the URL's host has several colons: an IPv6 address goes in brackets"
  end
  local name, digits = place:lower():match "^([^:]*):?(.*)$"
  local problem = problem_with_name(name)
  return not problem and name or nil, problem or digits
end

---No problem quotes the URL, which may hold a password.
---@param text string
---@return evloop.Url? parsed
---@return string? problem
function url.parse(text)
  local scheme, authority, rest = text:match(SCHEME .. "//([^/?#]*)(.*)$")
  if text:find(CONTROL) then
    return nil, HAS_CONTROL
  elseif not scheme then
    return nil, "the URL does not begin with a scheme and two slashes, as in http://"
  end
  scheme = scheme:lower()
  if not DEFAULT_PORTS[scheme] then
    return nil, ("the URL's scheme '%s' is not supported"):format(scheme)
  elseif authority:find("\\", 1, true) then
    return nil, "the URL is ambiguous: it has a backslash before its path"
  elseif authority:find "^[^@]*@.*@" then
    return nil, "the URL is ambiguous: write an '@' in a user or password as %40"
  end
  local credentials, place = authority:match "^(.*)@(.*)$"
  local host, digits, zone = split_place(place or authority)
  if not host then
    return nil, digits
  end
  local port = digits == "" and DEFAULT_PORTS[scheme] or tonumber(digits:match "^%d+$" or 0)
  if port < 1 or port > 65535 then
    local advice = rest:find "@" and ": encode a '/', '?' or '#' in a password" or ""
    return nil, "the URL's port is not a number from 1 to 65535" .. advice
  end
  local user, password = (credentials or ""):match "^([^:]*):?(.*)$"
  user, password = unescape(user), unescape(password)
  if user:find ":" then
    return nil, "the URL is ambiguous: its user has a colon"
  end
  local has_credentials = user .. password ~= ""
  local suffix = port == DEFAULT_PORTS[scheme] and "" or ":" .. port
  return {
    scheme = scheme,
    host = options.endpoint(host) .. (zone and "%" .. zone or ""),
    port = port,
    authority = host .. suffix,
    origin = scheme
      .. "://"
      .. (zone and host:sub(1, -2) .. "%25" .. zone .. "]" or host)
      .. suffix,
    user = has_credentials and user or nil,
    password = has_credentials and password or nil,
    target = target_of(rest),
  }
end

---@param parsed evloop.Url
---@param target? string
---@return string
local function format(parsed, target)
  local origin = parsed.origin
  if parsed.user then
    local credentials = ("://%s:%s@"):format(escape(parsed.user), escape(parsed.password))
    origin = parsed.scheme .. credentials .. origin:sub(#parsed.scheme + 4)
  end
  return origin .. (target or parsed.target)
end

---@param base evloop.Url
---@param link string without a fragment
---@return string? absolute
---@return string? problem
local function join(base, link)
  if link:find "^[^?]*\\" then
    return nil, "the link is ambiguous: it has a backslash in its path"
  elseif link:find(SCHEME) or link:find "^//" then
    local parsed, problem = url.parse(link:find "^//" and base.scheme .. ":" .. link or link)
    return parsed and format(parsed), problem
  end
  local path = base.target:match "^[^?]*"
  local start = link == "" and base.target
    or link:find "^/" and ""
    or link:find "^%?" and path
    or path:match "^.*/"
  return format(base, target_of(start .. link))
end

---The absolute URL that a link in the document at `base` leads to. One of another scheme, such as
---`mailto:`, comes back as it is.
---@param base string
---@param reference string
---@return string? absolute `nil` if the link is malformed or ambiguous
---@return string? problem
function url.resolve(base, reference)
  options.check_type("resolve", 1, base, "string")
  options.check_type("resolve", 2, reference, "string")
  local parsed, problem = url.parse(base)
  options.refuse("resolve", problem, problem or "")
  ---@cast parsed -nil
  reference = reference:match "[^ \t\r\n].*" or ""
  reference = reference:match "^.*[^ \t\r\n]" or ""
  local scheme = reference:match(SCHEME)
  if reference:find(CONTROL) then
    return nil, HAS_CONTROL
  elseif scheme and not DEFAULT_PORTS[scheme:lower()] then
    return reference
  end
  local link, fragment = reference:match "^([^#]*)#(.*)$"
  local absolute, reason = join(parsed, link or reference)
  if not absolute then
    return nil, reason
  end
  return fragment and absolute .. "#" .. encode(fragment) or absolute
end

---The value of an Authorization header for a URL's user and password.
---@param parsed evloop.Url
---@return string?
function url.basic_credentials(parsed)
  return parsed.user and "Basic " .. http_core.base64(parsed.user .. ":" .. parsed.password)
end

return url
