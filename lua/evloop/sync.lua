local core = require "evloop.core"
local checks = require "evloop.internal.options"

core.internal_code()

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

---Lends connections or the like, and makes them as needed. It can be closed with `<close>`.
---@class evloop.Pool
---A promise of an `evloop.Lease`.
---@field acquire fun(self: evloop.Pool): evloop.Promise
---Closes the spare values now, and the lent ones as they come back. `acquire` then rejects.
---@field close fun(self: evloop.Pool)

---The use of one value of a pool. Hold it in a `<close>` variable, which releases it, or discards
---it after an error or a cancellation.
---@class evloop.Lease
---@field value any `nil` once the lease has ended.
---@field release fun(self: evloop.Lease) Returns the value to the pool.
---@field discard fun(self: evloop.Lease) Closes the value instead.

---@class evloop.PoolOptions
---@field create fun(): any Makes a value, or a promise of one. It runs as a task.
---@field close? fun(value: any): any Runs as a task. The default calls the value's `__close`.
---@field size? integer The most values that exist at a time; 10 by default.
---@field idle? number Milliseconds after which an unused value is closed; 60,000 by default.

---Channels, locks and pools.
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

---@param value any
local function close_by_metamethod(value)
  local metatable = debug.getmetatable(value)
  if metatable and rawget(metatable, "__close") then
    local _ <close> = value
  end
end

---@param options evloop.PoolOptions
---@return evloop.Pool
function sync.pool(options)
  local create, close
  local pool = checks.pass_on("pool", core.pool, options, function()
    local value, reason = create()
    if core.is_promise(value) then
      value, reason = core.await(value)
    end
    if not value then
      error(reason or "the pool's create function returned no value", 0)
    end
    return value
  end, function(value)
    return close(value)
  end)
  create, close = options.create, options.close or close_by_metamethod
  return pool
end

return sync
