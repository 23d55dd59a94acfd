local core = require "evloop.core"

---Takes signals in place of their earlier handlers, until it is closed, as with `<close>`.
---@class evloop.SignalWatch
---A promise of a signal's name, such as `"TERM"`, once for each time that it has come.
---@field receive fun(self: evloop.SignalWatch): evloop.Promise
---Brings the earlier handler back, which gets a signal that nobody has received.
---@field close fun(self: evloop.SignalWatch)
---Stops the watch from keeping the loop alive, and returns it.
---@field unref fun(self: evloop.SignalWatch): evloop.SignalWatch

---Signals, by names such as `"TERM"` or `"SIGTERM"`, in any letter case.
---@class evloop.signal
local signal = {}

---A promise of the name of the next such signal after this call. The earlier handlers come back
---once the promise settles or loses its last waiter, and get a signal that nobody has received.
---@type fun(names: string|string[]): evloop.Promise
signal.wait = core.wait_for_signal

---@type fun(names: string|string[]): evloop.SignalWatch
signal.watch = core.watch_signal

return signal
