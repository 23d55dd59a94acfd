-- Starts the servers and clients of the HTTP and WebSocket workloads. Each is a process of its own,
-- so that all are measured from outside in the same way.

local ev = require "evloop"
local process = require "evloop.process"
local shell = require "support.shell"

local await = ev.await

local FOLDER = package.searchpath("web.children", package.path):match "^(.*)/"

-- Debian keeps node-ws where only its own build of Node looks.
local NODE_ENV = { NODE_PATH = os.getenv "NODE_PATH" or "/usr/share/nodejs" }

local LUA_ENV = { LUA_PATH = package.path, http_proxy = false, HTTP_PROXY = false }

local children = {}

local function command_for(contender, role, ...)
  if contender.version == "limit" then
    return { shell.program(role), ... }
  elseif contender.version == "node" then
    return { "node", "--expose-gc", ("%s/node_%s.js"):format(FOLDER, role), env = NODE_ENV, ... }
  end
  local script = ("%s/evloop_%s.lua"):format(FOLDER, role)
  return { shell.interpreter(), script, contender.name, env = LUA_ENV, ... }
end

local function start(command)
  command.stdin, command.stdout = "pipe", "pipe"
  return process.spawn(command)
end

local function read_number(child)
  return assert(tonumber(await(child.stdout:read_line())), "the child has failed")
end

local function start_server(command)
  local child = start(command)
  local server = { pid = child.pid, port = read_number(child) }
  return setmetatable(server, {
    __close = function()
      await(child:close())
    end,
  })
end

---A whole response with this body.
function children.response(body)
  return ("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body)
end

---The C server, which gives this response to every request. It has `pid` and `port`.
function children.fixed_server(response)
  return start_server { shell.program "server", response }
end

---The contender's server for `plan.application`, with TLS if `plan.secure`, and its files in `dir`.
---The limit gives `plan.response`.
function children.server(contender, plan, dir)
  if contender.version == "limit" then
    return children.fixed_server(plan.response)
  elseif contender.version == "nginx" then
    return start_server(require "web.nginx"(plan, dir))
  end
  local secure = plan.secure and "secure"
  return start_server(command_for(contender, "server", plan.application, dir.path, secure))
end

---The contender's client, as a child, and a function that has each of its tasks make `count`
---requests and gives the number of responses.
function children.client(contender, port, tasks, body)
  local child = start(command_for(contender, "client", port, tasks, body))
  return child,
    function(count)
      child.stdin:write(count, "\n")
      return read_number(child)
    end
end

---Makes a workload whose contenders all run `measure(contender)`. The limit takes part if
---`has_limit`.
function children.workload(unit, measure, has_limit)
  local workload = { unit = unit, in_child = true, limit = has_limit and measure or nil }
  workload.evloop, workload.nginx, workload.node = measure, measure, measure
  return workload
end

return children
