local core = require "evloop.core"

---A queue of messages between tasks. It can be closed with `<close>`, and `#` counts its messages.
---@class evloop.Channel
---@operator len: integer
---Queues any value but `nil`. The promise is pending only while the channel is full.
---@field send fun(self: evloop.Channel, value: any): evloop.Promise
---A promise of the next message, or of `nil` once the channel is closed and empty.
---@field receive fun(self: evloop.Channel): evloop.Promise
---Sends at once and returns `true`, or returns `false` if the channel is full or closed.
---@field try_send fun(self: evloop.Channel, value: any): boolean
---The next message, or `nil` if there is none now.
---@field try_receive fun(self: evloop.Channel): any
---Refuses further messages. Those that it holds can still be received.
---@field close fun(self: evloop.Channel)

---A mutex or a semaphore. Permits are handed out in the order that they were asked for.
---@class evloop.Semaphore
---A promise of an `evloop.Permit`.
---@field acquire fun(self: evloop.Semaphore): evloop.Promise

---What `acquire` gives. Hold it in a `<close>` variable, or release it.
---@class evloop.Permit
---Gives the permit back. Raises if it has been given back already.
---@field release fun(self: evloop.Permit)

---Channels and locks.
---@class evloop.sync
local sync = {}

---A channel that holds up to `capacity` messages, or any number. With 0, a send waits for a
---receiver.
---@type fun(capacity?: integer): evloop.Channel
sync.channel = core.channel

---A lock with one permit.
---@type fun(): evloop.Semaphore
sync.mutex = core.mutex

---A lock with `count` permits.
---@type fun(count: integer): evloop.Semaphore
sync.semaphore = core.semaphore

return sync
