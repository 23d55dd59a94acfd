-- Arguments and tables of options, for the public modules. Each check raises an error that points
-- at the line which called the public function `name`.

local core = require "evloop.core"

core.internal_code()

local options = {}

---@param name string
---@param problem string
local function raise(name, problem)
  error(("bad argument to '%s' (%s)"):format(name, problem), 4)
end

---@param name string
---@param condition any
---@param problem string
function options.refuse(name, condition, problem)
  if condition then
    raise(name, problem)
  end
end

---@param name string
---@param given any
---@param types table<string|integer, string> each option's types, with `|` between them. An
---entry under 1 allows a list as well
function options.check(name, given, types)
  return options.pass_on(name, core.check_options, given, types)
end

---@param name string
---@param position integer
---@param value any
---@param expected string its type
function options.check_type(name, position, value, expected)
  if type(value) ~= expected then
    local text = "bad argument #%d to '%s' (%s expected, got %s)"
    error(text:format(position, name, expected, type(value)), 3)
  end
end

---@param name string
---@param object any
---@param class table the metatable that it must have
function options.check_self(name, object, class)
  if getmetatable(object) ~= class then
    raise(name, ("%s expected, got %s; call it with a colon"):format(class.__name, type(object)))
  end
end

---Takes a host and a port as a URL or the environment has them: drops the brackets round an IPv6
---address, and turns digits into a number. Anything else is returned as it is.
---@param host any
---@param port? any
---@return any host
---@return any port
function options.endpoint(host, port)
  if type(port) == "string" and port:find "^%d+$" then
    port = tonumber(port)
  end
  return type(host) == "string" and host:match "^%[(.*:.*)%]$" or host, port
end

---@param name string
---@param port any
---@param least integer
function options.check_port(name, port, least)
  return options.pass_on(name, core.check_range, port, "the port", least, 65535)
end

---@param name string
---@param ok boolean
---@param ... any
---@return any ...
local function results_of(name, ok, ...)
  if ok then
    return ...
  end
  local err = ...
  if type(err) == "string" and err ~= "not enough memory" then
    raise(name, err:match "bad argument .- %((.*)%)$" or err)
  end
  error(err, 0)
end

---Calls a function of the C module, whose complaints about its arguments then name `name`.
---@param name string
---@param fn function
---@param ... any
---@return any ...
function options.pass_on(name, fn, ...)
  return results_of(name, pcall(fn, ...))
end

---Raises only the problem, for code that runs under `pass_on`.
---@generic T
---@param value? T
---@param problem? string
---@return T
function options.demand(value, problem)
  return value or error(problem, 0)
end

---@param given table
---@param into? table the default is a new one
---@return table into
function options.copy(given, into)
  into = into or {}
  for key, value in pairs(given) do
    into[key] = value
  end
  return into
end

return options
