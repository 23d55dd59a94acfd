-- Which proxy a request goes through.

local core = require "evloop.core"
local url = require "evloop.http.url"

core.internal_code()

---@class evloop.ProxyEnvironment
---@field http? string
---@field https? string
---@field exceptions? string

local proxy = {}

---@param name string
---@return string?
local function variable(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---`HTTP_PROXY` is left out: a CGI program gets it from its client's Proxy header.
---@return evloop.ProxyEnvironment
function proxy.read_environment()
  return {
    http = variable "http_proxy",
    https = variable "https_proxy" or variable "HTTPS_PROXY",
    exceptions = variable "no_proxy" or variable "NO_PROXY",
  }
end

---@param text string a URL, or only a host and a port
---@param source string where it comes from
---@return evloop.Url? parsed
---@return string? problem
function proxy.parse(text, source)
  local parsed, problem = url.parse(text:find("://", 1, true) and text or "http://" .. text)
  if parsed and parsed.scheme == "http" then
    return parsed
  end
  return nil, ("%s: %s"):format(source, problem or "a proxy's URL must begin with http://")
end

---@param address string
---@param network string as many bytes
---@param bits integer
---@return boolean
local function is_within(address, network, bits)
  for index = 1, #network do
    local ignored = math.max(0, index * 8 - bits)
    if (address:byte(index) ~ network:byte(index)) >> ignored ~= 0 then
      return false
    end
  end
  return true
end

---@param entry string of `no_proxy`, in lower case
---@param target evloop.Url
---@return boolean
local function matches(entry, target)
  local place, port = entry:match "^(%b[]):(%d+)$"
  if not place then
    place, port = entry:match "^([^:]*):(%d+)$"
  end
  if port and tonumber(port) ~= target.port then
    return false
  end
  place = (place or entry):gsub("[][]", "")
  local address = url.address_bytes(target.host:match "^[^%%]*")
  if address then
    local start, bits = place:match "^(.*)/(%d%d?%d?)$"
    local network = url.address_bytes(start or place) or ""
    return #network == #address and is_within(address, network, tonumber(bits) or 128)
  end
  local domain = "." .. place:gsub("^%*?%.", ""):gsub("%.$", "")
  return ("." .. target.host:gsub("%.$", "")):sub(-#domain) == domain
end

---@param environment evloop.ProxyEnvironment
---@param target evloop.Url
---@param secure boolean
---@return evloop.Url? chosen
---@return string? problem
function proxy.choose(environment, target, secure)
  local scheme = secure and "https" or "http"
  if not environment[scheme] then
    return nil
  end
  for entry in (environment.exceptions or ""):lower():gmatch "[^,%s]+" do
    if entry == "*" or matches(entry, target) then
      return nil
    end
  end
  return proxy.parse(environment[scheme], scheme .. "_proxy")
end

return proxy
