-- Connected streams on loopback, and the care that specs about them need.
local busted = require "busted"
local debug = require "evloop.debug"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"

local sockets = {}

--- More than the system buffers for a peer that does not read. Each spec file loads this module
--- anew, and copies would swell the heap until the collector hardly ran.
local registry = _G.debug.getregistry()
registry["spec.flood"] = registry["spec.flood"] or ("x"):rep(24 << 20)
sockets.FLOOD = registry["spec.flood"]

local owned = {}

--- Has the handle closed after the spec, and returns it.
function sockets.own(handle)
  owned[#owned + 1] = handle
  return handle
end

--- A path at which there is nothing.
function sockets.free_path()
  local path = os.tmpname()
  os.remove(path)
  return path
end

--- A port on which nobody listens.
function sockets.free_port()
  local listener <close> = net.listen()
  return (select(2, listener:address()))
end

--- A stream that is connected to the listener.
function sockets.dial(listener)
  local host, port = listener:address()
  return sockets.own(ev.await(port and net.connect(host, port) or net.connect { path = host }))
end

--- Both ends of a connection, the connecting one first. `where` is as for `net.listen`.
function sockets.pair(where)
  local listener <close> = net.listen(where)
  return sockets.dial(listener), sockets.own(ev.await(listener:accept()))
end

--- A stream whose whole input is `text`.
function sockets.holding(text)
  local stream, peer = sockets.pair()
  peer:write(text)
  peer:shutdown()
  return stream
end

--- Resets the connection. For that, a Unix socket must be closed with input that it has not read.
function sockets.reset(stream, peer)
  stream:write "unread"
  ev.await(stream:flush())
  ev.await(ev.sleep(10))
  peer:abort()
  ev.await(ev.sleep(10))
end

--- The code of the error that a function raises or a promise is rejected with.
function sockets.code_of(...)
  return helpers.failure_of(...).code
end

--- A task that is waiting for the promise.
function sockets.waiter(promise)
  return ev.spawn(function()
    local ok, result = pcall(ev.await, promise)
    return ok and result or not ok and result.code
  end)
end

--- The lines of `debug.print_handles()` for one type of handle.
function sockets.listed(type)
  local lines = {}
  for _, handle in ipairs(debug.handles()) do
    lines[#lines + 1] = handle.type == type and handle.text or nil
  end
  return lines
end

local function close_owned()
  for _, handle in ipairs(owned) do
    (handle.abort or handle.close)(handle)
  end
  owned = {}
end

local function closing_owned(declare)
  return function(mode)
    busted.describe("", function()
      -- A socket that an earlier spec has dropped would be listed until it is collected.
      busted.setup(function()
        collectgarbage()
        collectgarbage()
      end)
      -- In a task, so that no stream sees its peer go before it is closed itself.
      busted.after_each(helpers.in_task(close_owned))
      declare(mode)
    end)
  end
end

--- As `helpers.in_mode`, and closes what each spec owns.
function sockets.in_mode(mode, declare)
  helpers.in_mode(mode, closing_owned(declare))
end

--- As `helpers.each_mode`, and closes what each spec owns.
function sockets.each_mode(declare)
  helpers.each_mode(closing_owned(declare))
end

return sockets
