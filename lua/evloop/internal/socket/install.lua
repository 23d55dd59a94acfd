-- Puts these modules in the places of LuaSocket's and LuaSec's. One of theirs that is loaded
-- already is changed in place, so that whoever holds it stops blocking too.

local core = require "evloop.core"
local https = require "evloop.internal.socket.https"
local options = require "evloop.internal.options"
local redirects = require "evloop.internal.socket.redirects"
local ssl = require "evloop.internal.socket.ssl"
local unix = require "evloop.internal.socket.unix"

core.internal_code()

-- A loaded LuaSocket keeps the rest: its modules have made closures with its `protect`, which knows
-- only its own `try`, and have added to its sources and sinks.
local BLOCKING = { "connect", "select", "sleep", "tcp", "tcp4", "tcp6", "udp", "udp4", "udp6" }

---Without evloop.tls, requiring such a module fails, as it does without LuaSec.
---@param name string
---@param fill fun(module: table): table
local function replace_secure(name, fill)
  if type(package.loaded[name]) == "table" then
    fill(package.loaded[name])
  end
  package.preload[name] = function()
    require "evloop.tls"
    return fill {}
  end
end

---Has `amend` change a module of LuaSocket's, now or as soon as it is loaded.
---@param name string
---@param amend fun(module: table): table
local function when_loaded(name, amend)
  if type(package.loaded[name]) == "table" then
    amend(package.loaded[name])
  end
  local earlier = package.preload[name]
  local function loader()
    package.preload[name] = earlier
    local ok, module = pcall(require, name)
    package.preload[name] = loader
    return ok and amend(module) or error(module, 0)
  end
  package.preload[name] = loader
end

---@param socket table evloop.socket
return function(socket)
  local loaded = package.loaded
  for _, name in ipairs { "socket", "socket.core" } do
    local module = loaded[name] or loaded.socket or socket
    for _, field in ipairs(BLOCKING) do
      module[field] = socket[field]
    end
    options.copy(socket.dns, module.dns)
    loaded[name] = module
  end
  local earlier = type(loaded["socket.unix"]) == "table" and loaded["socket.unix"] or unix
  loaded["socket.unix"] = setmetatable(options.copy(unix, earlier), getmetatable(unix))
  replace_secure("ssl", function(module)
    return options.copy(ssl, module)
  end)
  replace_secure("ssl.https", https)
  when_loaded("socket.http", redirects.amend)
  rawset(_G, "coroutine", core.coroutine)
  loaded.coroutine = core.coroutine
end
