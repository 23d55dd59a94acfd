local core = require "evloop.core"

---Keeps the terminal raw until it is closed, as with `<close>`. The collector does not close it.
---@class evloop.RawMode
---Brings the earlier mode back, unless another of these is open.
---@field close fun(self: evloop.RawMode)

---Terminals: finding one, its size, and single keys.
---@class evloop.terminal
local terminal = {}

---Whether a stream or a Lua file is open on a terminal.
---@type fun(stream: evloop.Stream|file*): boolean
terminal.is_terminal = core.is_terminal

---The columns and rows of the first of standard output, error and input that has a size, or `nil`.
---@type fun(): integer?, integer?
terminal.size = core.terminal_size

---Makes standard input give each key at once, without echo. Ctrl-C and Ctrl-Z still send their
---signals. The earlier mode also comes back if the process exits, stops or dies of a signal. Raises
---`"ENOTTY"` if standard input is no terminal.
---@type fun(): evloop.RawMode
terminal.raw = core.raw_mode

return terminal
