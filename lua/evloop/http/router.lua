-- Chooses a handler by method and path. The routes form a tree with a level for each segment, so a
-- look-up costs the same however many there are.

local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"

require("evloop.core").internal_code()

local find_route, unescape = http_core.find_route, http_core.unescape
local find, match = string.find, string.match

-- src/http/route.c searches the tree, and describes its nodes and routes.
local LITERALS, ROUTES, PARAMETER, REST = 1, 2, 3, 4
local MAX_DEPTH = 100
local ANY_METHOD = ""

local router = {}

---@return table
local function new_node()
  return { {}, {} }
end

---@param root table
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
    local children, key = node, PARAMETER
    depth = depth + 1
    if depth > MAX_DEPTH then
      return ("has more than %d segments"):format(MAX_DEPTH)
    elseif find(segment, "*", 1, true) then
      if segment ~= "*" or after <= #path then
        return "may have '*' only as its last segment"
      end
      key, names[depth] = REST, "*"
    elseif find(segment, "^:") then
      local name = match(segment, "^:([%a_][%w_]*)$")
      if not name or seen[name] then
        return ("has a %s parameter '%s'"):format(name and "repeated" or "malformed", segment)
      end
      seen[name], names[depth] = true, name
    else
      children, key = node[LITERALS], unescape(segment)
    end
    children[key] = children[key] or new_node()
    node = children[key]
  end

  local routes = node[ROUTES]
  if routes[method] then
    return ("matches the same requests as '%s'"):format(routes[method].pattern)
  end
  routes[method] = { handler, names, pattern = pattern }
end

---Gives 405, or 404 if no method is allowed.
---@param allowed table<string, any> by method
---@return integer status
---@return table headers
---@return string body
function router.refusal(allowed)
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

---Makes a handler that sets `request.params` and calls the most specific route's handler.
---@param routes table<string, function> by patterns such as `"GET /users/:id"` and `"/files/*"`
---@return function handler
function router.new(routes)
  options.check_type("router", 1, routes, "table")
  local root = new_node()
  for pattern, handler in pairs(routes) do
    local problem = add(root, pattern, handler)
    options.refuse("router", problem, ("route '%s' %s"):format(pattern, problem))
  end

  return function(request, ...)
    local handler = find_route(root, request)
    if handler then
      return handler(request, ...)
    end
    local others, allowed = {}, {}
    find_route(root, request, others)
    for _, by_method in ipairs(others) do
      options.copy(by_method, allowed)
    end
    return router.refusal(allowed)
  end
end

return router
