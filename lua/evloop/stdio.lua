local core = require "evloop.core"

core.internal_code()

local DESCRIPTORS = { stdin = 0, stdout = 1, stderr = 2 }
local SIBLINGS = { stdout = "stderr", stderr = "stdout" }

---The standard streams, be they terminals, pipes or files. Each is opened when it is first used, on
---a descriptor of its own, and does not share the buffers of Lua's `io` library.
---@class evloop.stdio
---@field stdin evloop.Stream
---@field stdout evloop.Stream
---@field stderr evloop.Stream
local stdio = {}

return setmetatable(stdio, {
  __index = function(_, name)
    local stream = DESCRIPTORS[name]
      and core.open_standard(DESCRIPTORS[name], rawget(stdio, SIBLINGS[name]))
    stdio[name] = stream
    return stream
  end,
})
