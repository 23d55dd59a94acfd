-- Chooses a handler by method and path. The routes form a tree with a level for each segment, so a
-- look-up costs the same however many there are.

local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"

require("evloop.core").internal_code()

local unescape = http_core.unescape
local find, match, sub = string.find, string.match, string.sub

---@class evloop.Route
---@field pattern string
---@field handler function
---@field names table<integer, string> the parameters' names, by the depth of their segments

---@class evloop.RouteNode
---@field literals table<string, evloop.RouteNode>
---@field parameter? evloop.RouteNode
---@field rest? evloop.RouteNode
---@field routes table<string, evloop.Route> those that end here, by method

local ANY_METHOD = ""

local router = {}

---The path of a request's target, not decoded.
---@param target string
---@return string
function router.path_of(target)
  local path = match(target, "^/[^?]*") or match(target, "^[^/?]*//[^/?]*([^?]*)") or target
  return path == "" and "/" or path
end

---@return evloop.RouteNode
local function new_node()
  return { literals = {}, routes = {} }
end

---@param root evloop.RouteNode
---@param pattern any
---@param handler any
---@return string? problem
local function add(root, pattern, handler)
  local method, path = match(tostring(pattern), "^(%u[%u-]*) +(/.*)")
  method, path = method or ANY_METHOD, path or match(tostring(pattern), "^/.*")
  if type(pattern) ~= "string" or not path then
    return "must be a path or a method and a path, such as 'GET /users/:id'"
  elseif find(path, "[%s?#{}]") then
    return ("has '%s' in its path"):format(match(path, "[%s?#{}]"))
  elseif type(handler) ~= "function" then
    return ("needs a function, not a %s"):format(type(handler))
  end

  local node, names, seen, depth = root, {}, {}, 0
  for segment, after in path:gmatch "/([^/]*)()" do
    local children, key = node, "parameter"
    depth = depth + 1
    if find(segment, "*", 1, true) then
      if segment ~= "*" or after <= #path then
        return "may have '*' only as its last segment"
      end
      key, names[depth] = "rest", "*"
    elseif find(segment, "^:") then
      local name = match(segment, "^:([%a_][%w_]*)$")
      if not name or seen[name] then
        return ("has a %s parameter '%s'"):format(name and "repeated" or "malformed", segment)
      end
      seen[name], names[depth] = true, name
    else
      children, key = node.literals, unescape(segment)
    end
    children[key] = children[key] or new_node()
    node = children[key]
  end

  if node.routes[method] then
    return ("matches the same requests as '%s'"):format(node.routes[method].pattern)
  end
  node.routes[method] = { pattern = pattern, handler = handler, names = names }
end

---@param node evloop.RouteNode
---@param method string
---@param allowed? table<string, true> collects the node's methods
---@return evloop.Route?
local function route_at(node, method, allowed)
  local routes = node.routes
  if allowed then
    for name in pairs(routes) do
      allowed[name] = true
    end
  end
  return routes[method] or method == "HEAD" and routes.GET or routes[ANY_METHOD]
end

---Tries a literal, then a parameter, then `*`. Parameters are stored on the way back from a match.
---@param node evloop.RouteNode
---@param method string
---@param path string
---@param start integer where the segment begins, which is past the end if none is left
---@param depth integer
---@param params table<string, string>
---@param allowed? table<string, true>
---@return evloop.Route?
local function search(node, method, path, start, depth, params, allowed)
  local route
  if start > #path + 1 then
    route = route_at(node, method, allowed)
  else
    local slash = find(path, "/", start, true) or #path + 1
    local segment = unescape(sub(path, start, slash - 1))
    local literal, parameter = node.literals[segment], node.parameter
    route = literal and search(literal, method, path, slash + 1, depth + 1, params, allowed)
    if not route and parameter and segment ~= "" then
      route = search(parameter, method, path, slash + 1, depth + 1, params, allowed)
      if route then
        params[route.names[depth]] = segment
      end
    end
  end
  if not route and node.rest then
    route = route_at(node.rest, method, allowed)
    if route then
      params["*"] = unescape(sub(path, start))
    end
  end
  return route
end

---Gives 405, or 404 if no method is allowed.
---@param allowed table<string, true>
---@return integer status
---@return table headers
---@return string body
local function refusal(allowed)
  allowed.HEAD = allowed.HEAD or allowed.GET
  local methods = {}
  for method in pairs(allowed) do
    methods[#methods + 1] = method
  end
  table.sort(methods)
  local headers = { ["content-type"] = "text/plain; charset=utf-8" }
  if not methods[1] then
    return 404, headers, "Not Found\n"
  end
  headers.allow = table.concat(methods, ", ")
  return 405, headers, "Method Not Allowed\n"
end

router.refusal = refusal

---Makes a handler that sets `request.params` and calls the most specific route's handler.
---@param routes table<string, function> by patterns such as `"GET /users/:id"` and `"/files/*"`
---@return function handler
function router.new(routes)
  options.check_type("router", 1, routes, "table")
  local root, path_of = new_node(), router.path_of
  for pattern, handler in pairs(routes) do
    local problem = add(root, pattern, handler)
    options.refuse("router", problem, ("route '%s' %s"):format(pattern, problem))
  end

  return function(request, ...)
    local method, path, params = request.method, path_of(request.target), {}
    if path == "*" then
      return refusal {}
    end
    local route = search(root, method, path, 2, 1, params)
    if route then
      request.params = params
      return route.handler(request, ...)
    end
    local allowed = {}
    search(root, method, path, 2, 1, params, allowed)
    return refusal(allowed)
  end
end

return router
