---A drop-in for the `coroutine` library. Inside a task, `await` passes through the coroutines
---made here, so a generator can wait between the values that it yields.
---@class evloop.coroutine
---@field create fun(fn: function): thread
---@field resume fun(co: thread, ...: any): boolean, ...
---@field yield fun(...: any): ...
---@field wrap fun(fn: function): function
---@field status fun(co: thread): "running"|"suspended"|"normal"|"dead"
---@field running fun(): thread, boolean
---@field isyieldable fun(co?: thread): boolean
---@field close fun(co: thread): boolean, any
local coroutine = require("evloop.core").coroutine

return coroutine
