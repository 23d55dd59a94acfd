local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"
local exceptions = require "evloop.internal.socket.exceptions"
local install = require "evloop.internal.socket.install"
local names = require "evloop.internal.socket.names"
local tcp = require "evloop.internal.socket.tcp"
local udp = require "evloop.internal.socket.udp"

core.internal_code()

---@param new function
---@param family? string
---@return function
local function maker(new, family)
  return function()
    return new(family)
  end
end

---LuaSocket's API, whose calls await where LuaSocket's block. Times are in seconds.
---@class evloop.socket
---@field tcp fun(): evloop.socket.Tcp
---@field tcp4 fun(): evloop.socket.Tcp?, string?
---@field tcp6 fun(): evloop.socket.Tcp?, string?
---@field udp fun(): evloop.socket.Udp
---@field udp4 fun(): evloop.socket.Udp?, string?
---@field udp6 fun(): evloop.socket.Udp?, string?
---@field connect fun(host: string, port: integer|string, ...): evloop.socket.Tcp?, string?
---@field bind fun(host: string, port: integer, backlog?: integer): evloop.socket.Tcp?, string?
---@field select fun(readers?: table, writers?: table, seconds?: number): table, table, string?
---@field dns evloop.socket.dns
---The time of day, in seconds since 1970.
---@field gettime fun(): number
---@field newtry fun(finalizer?: function): function
---@field try fun(...): ...
---@field protect fun(fn: function): function
---@field _VERSION string
---@field _DATAGRAMSIZE integer
---@field _SETSIZE integer
---@field _SOCKETINVALID integer
---The rest come from LuaSocket's own socket.lua, where that is installed.
---@field connect4 fun(host: string, port: integer|string, ...): evloop.socket.Tcp?, string?
---@field connect6 fun(host: string, port: integer|string, ...): evloop.socket.Tcp?, string?
---@field source fun(mode: string, socket: table, length?: integer): table
---@field sink fun(mode: string, socket: table): table
---@field sourcet table<string, function>
---@field sinkt table<string, function>
---@field choose fun(choices: table): function
---@field BLOCKSIZE integer
local socket = {
  tcp = maker(tcp.new),
  tcp4 = maker(tcp.new, "inet"),
  tcp6 = maker(tcp.new, "inet6"),
  udp = maker(udp.new),
  udp4 = maker(udp.new, "inet"),
  udp6 = maker(udp.new, "inet6"),
  connect = tcp.connect,
  bind = tcp.bind,
  select = require "evloop.internal.socket.select",
  dns = names.dns,
  gettime = core.time_of_day,
  newtry = exceptions.newtry,
  try = exceptions.newtry(),
  protect = exceptions.protect,
  _VERSION = "LuaSocket 3.0.0",
  _DATAGRAMSIZE = udp.DATAGRAM_SIZE,
  _SETSIZE = 1 << 20,
  _SOCKETINVALID = -1,
}

---@param seconds number
---@return nil
function socket.sleep(seconds)
  core.await(core.sleep(calls.check_number("sleep", 1, seconds) * 1000))
end

---Drops the first `count` of the other arguments.
---@param count integer
---@param ... any
---@return any ...
function socket.skip(count, ...)
  return select(calls.check_number("skip", 1, count) + 1, ...)
end

---Puts this module in the place of LuaSocket and LuaSec, and `evloop.coroutine` in that of
---`coroutine`. Returns what `require "socket"` gives from now on.
---@return evloop.socket
function socket.install()
  install(socket)
  return package.loaded.socket
end

-- LuaSocket's socket.lua adds its functions to the module that it takes for socket.core. It is
-- found by its neighbour, because a user's script may have the same name.
local neighbour = package.searchpath("socket.url", package.path)
local path = neighbour and package.searchpath("socket", (neighbour:gsub("socket.url%.", "?.")))
if path then
  local environment = setmetatable({}, { __index = _G })
  function environment.require(name)
    return name == "socket.core" and socket or require(name)
  end
  assert(loadfile(path, "bt", environment))()
  socket.bind = tcp.bind -- the same with LuaSocket as without
end

return socket
