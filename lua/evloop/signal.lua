local core = require "evloop.core"

---Takes a signal in place of its earlier handler, until it is closed, as with `<close>`.
---@class evloop.SignalWatch
---A promise of the signal's name, once for each time that it has come.
---@field receive fun(self: evloop.SignalWatch): evloop.Promise
---Brings the earlier handler back, which gets a signal that nobody has received.
---@field close fun(self: evloop.SignalWatch)
---Stops the watch from keeping the loop alive, and returns it.
---@field unref fun(self: evloop.SignalWatch): evloop.SignalWatch

---Signals, by names such as `"TERM"` or `"SIGTERM"`.
---@class evloop.signal
local signal = {}

---A promise of the next such signal after this call. The earlier handler comes back once the
---promise settles or loses its last waiter, and gets a signal that nobody has received.
---@type fun(name: string): evloop.Promise
signal.wait = core.wait_for_signal

---@type fun(name: string): evloop.SignalWatch
signal.watch = core.watch_signal

return signal
