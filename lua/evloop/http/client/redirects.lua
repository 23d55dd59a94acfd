-- Follows redirects, and keeps a request's secrets from other origins.

local core = require "evloop.core"
local destinations = require "evloop.http.client.destinations"
local options = require "evloop.internal.options"
local round_trip = require "evloop.http.client.round_trip"
local settings = require "evloop.http.client.settings"
local url = require "evloop.http.url"

core.internal_code()

local copy, demand, SECURE = options.copy, options.demand, destinations.SECURE

local FOR_THE_BODY = {
  ["content-digest"] = true,
  ["content-disposition"] = true,
  ["content-encoding"] = true,
  ["content-language"] = true,
  ["content-location"] = true,
  ["content-range"] = true,
  ["content-type"] = true,
  expect = true,
}

-- Any other header may hold a secret. Without its conditions, a request would do something else.
local FOR_ANY_ORIGIN = copy(FOR_THE_BODY, {
  accept = true,
  ["accept-charset"] = true,
  ["accept-encoding"] = true,
  ["accept-language"] = true,
  ["cache-control"] = true,
  connection = true,
  ["if-match"] = true,
  ["if-modified-since"] = true,
  ["if-none-match"] = true,
  ["if-range"] = true,
  ["if-unmodified-since"] = true,
  range = true,
  ["user-agent"] = true,
})

---@param request evloop.HttpOutgoing
---@param names table<string, true>
---@param keep boolean whether those are the ones that stay, or the ones that go
local function filter_headers(request, names, keep)
  local fields = request.fields
  ---@type table<string, any>
  local headers = { ["content-length"] = request.body and fields.length }
  for name, value in fields.text:gmatch "(.-): (.-)\r\n" do
    if (names[name:lower()] or false) == keep then
      headers[name] = headers[name] or {}
      table.insert(headers[name], value)
    end
  end
  request.fields = settings.format_fields(headers, request.settings.upgrade)
end

---Turns the request into the one that the response asks for, or raises why that cannot be sent.
---@param request evloop.HttpOutgoing
---@param response evloop.HttpResponse
---@return evloop.Url
local function redirect(request, response)
  local from, status, method = request.destination.url, response.status, request.method
  local location = demand(url.resolve(response.url, response.headers.location))
  local to = demand(url.parse(location))
  demand(SECURE[to.scheme] or not SECURE[from.scheme], "it leads from https to http")
  if status == 303 and method ~= "HEAD" or status < 303 and method == "POST" then
    request.method, request.body = "GET", nil
    filter_headers(request, FOR_THE_BODY, false)
  end
  demand(
    type(request.body or "") == "string",
    "a body that is a stream or a function is sent only once"
  )
  if to.origin ~= from.origin then
    request.settings = settings.without_identity(request.settings)
    filter_headers(request, FOR_ANY_ORIGIN, true)
  elseif from.user or request.fields.authorization then
    to.user, to.password = from.user, from.password
  end
  request.destination = destinations.new(request.settings, to)
  round_trip.plan(request)
  return to
end

---@param request evloop.HttpOutgoing
---@param response evloop.HttpResponse
---@return evloop.HttpResponse
local function follow(request, response)
  request = copy(request) -- the client may keep it for other URLs
  local most = request.settings.redirects
  for count = 0, most do
    ---@type boolean, any
    local ok, result = false, ("there are more than %d"):format(most)
    if count < most then
      ok, result = pcall(redirect, request, response)
    end
    if not ok then
      local origin = request.destination.url.origin
      local err =
        core.error("redirect", ("cannot follow the redirect from %s: %s"):format(origin, result))
      err.url, err.status, err.location = response.url, response.status, response.headers.location
      error(err)
    end
    response = round_trip.perform(request, result.target, result.origin .. result.target)
    if response.body then
      break
    end
  end
  return response
end

return { follow = follow }
