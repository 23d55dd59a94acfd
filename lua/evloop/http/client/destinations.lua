-- Where a URL leads under some settings: its origin, perhaps through a proxy, and what a request's
-- head says for that.

local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"
local proxy = require "evloop.http.client.proxy"
local url = require "evloop.http.url"

require("evloop.core").internal_code()

local demand, split_url = options.demand, http_core.split_url

---The destinations that a client has met.
---@class evloop.HttpDestinations
---@field scopes table<string, table<string, evloop.HttpDestination>> by scope and a URL's start
---@field gets table<string, evloop.HttpOutgoing> by origin: a GET with the client's defaults
---@field count integer

---The way to an origin.
---@class evloop.HttpDestination
---@field url evloop.Url
---@field key string is the same only for destinations that may share connections
---@field proxy? evloop.Url
---@field tunnel? string the request that opens one
---@field tls? evloop.TlsOptions
---@field before_target string
---@field after_target string
---@field after_target_with_host string

local MAX_KNOWN = 512

local destinations = {}

local SECURE = { https = true, wss = true }
destinations.SECURE = SECURE

---@param settings evloop.HttpSettings
---@param parsed evloop.Url
---@return evloop.Url?
local function proxy_for(settings, parsed)
  local chosen, problem
  if settings.proxy then
    chosen = proxy.parse(settings.proxy, "option 'proxy'")
  elseif settings.proxy == nil then
    chosen, problem = proxy.choose(settings.environment, parsed, SECURE[parsed.scheme])
  end
  demand(not problem, problem)
  return chosen
end

---@param name string
---@param parsed? evloop.Url
---@return string
local function credentials_line(name, parsed)
  local value = parsed and url.basic_credentials(parsed)
  return value and ("%s: %s\r\n"):format(name, value) or ""
end

---@param settings evloop.HttpSettings
---@param parsed evloop.Url
---@return evloop.HttpDestination
function destinations.new(settings, parsed)
  demand(settings.upgrade or parsed.scheme:find "^http", "a ws or wss URL is for evloop.websocket")
  local through, secure = proxy_for(settings, parsed), SECURE[parsed.scheme]
  local for_proxy = credentials_line("Proxy-Authorization", through)
  local lines = credentials_line("Authorization", parsed)
  local before_target, tunnel = " ", nil
  if through and (secure or settings.upgrade) then
    local place = parsed.authority:gsub(":%d+$", "") .. ":" .. parsed.port
    tunnel = ("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n"):format(place, place, for_proxy)
  elseif through then
    before_target, lines = " http://" .. parsed.authority, lines .. for_proxy
  end
  return {
    url = parsed,
    key = settings.scope .. parsed.origin,
    proxy = through,
    tunnel = tunnel,
    tls = secure and (settings.tls or {}),
    before_target = before_target,
    after_target = " HTTP/1.1\r\n" .. lines,
    after_target_with_host = (" HTTP/1.1\r\nHost: %s\r\n%s"):format(parsed.authority, lines),
  }
end

---A URL whose start is known and whose rest needs no encoding is not parsed again.
---@param settings evloop.HttpSettings
---@param text string
---@return evloop.HttpDestination destination
---@return string target
function destinations.locate(settings, text)
  local start, target = split_url(text)
  local known, scope = settings.known, settings.scope
  local destination = known.scopes[scope] and known.scopes[scope][start]
  if destination and target then
    return destination, target
  end
  local parsed = demand(url.parse(text))
  if not destination then
    destination = destinations.new(settings, parsed)
    if known.count == MAX_KNOWN then
      known.scopes, known.gets, known.count = {}, {}, 0
    end
    known.scopes[scope] = known.scopes[scope] or {}
    known.scopes[scope][start], known.count = destination, known.count + 1
  end
  return destination, parsed.target
end

return destinations
