-- How a call on a socket waits and fails. It keeps to the socket's time-outs, gives failures in
-- LuaSocket's words, and closes the socket if it is cancelled.

local core = require "evloop.core"

core.internal_code()

local await, now, timeout = core.await, core.now, core.timeout

local WORDS = {
  EACCES = "permission denied",
  EADDRINUSE = "address already in use",
  EAI_AGAIN = "temporary failure in name resolution",
  EAI_NONAME = "host or service not provided, or not known",
  ECONNABORTED = "closed",
  ECONNREFUSED = "connection refused",
  ECONNRESET = "closed",
  EISCONN = "already connected",
  EPIPE = "closed",
  ETIMEDOUT = "timeout",
  closed = "closed",
  timeout = "timeout",
}

local DONE = core.promise()
DONE:resolve()

local calls = {}

function calls.ignore() end

---Raises what is no failure of the network: misuse, Ctrl-C, a cancellation or a deadlock.
---@param err any
---@return string
function calls.explain(err)
  if type(err) ~= "table" or err.code == "cancelled" or err.code == "deadlock" then
    error(err, 0)
  end
  return WORDS[err.code] or err.code:find "^E" and err.message:match ".*: (.*)" or err.message
end

---@param ok boolean
---@param ... any
---@return any ...
local function results(ok, ...)
  if ok then
    return ...
  end
  return nil, calls.explain((...))
end

---The results of `fn(...)`, or `nil` and why it failed.
---@param fn function
---@param ... any
---@return any ...
function calls.try(fn, ...)
  return results(pcall(fn, ...))
end

---Awaits a promise for as long as it takes. Gives `true` and its value, or `false` and why not.
---@param socket evloop.socket.Object
---@param promise evloop.Promise
---@return boolean, any
function calls.await(socket, promise)
  local life = socket.life
  local ok, result = pcall(await, promise)
  if ok then
    return true, result
  elseif type(result) == "table" and result.code == "cancelled" then
    if socket.life == life then
      getmetatable(socket).release(socket, true)
    end
    await(DONE) -- raises if it is the task that was cancelled, and not just the promise
    return false, "closed"
  end
  return false, calls.explain(result)
end

---The same within the socket's time-outs. A promise that is ready costs no timer.
---@param socket evloop.socket.Object
---@param promise evloop.Promise
---@param deadline? number from `calls.deadline`
---@return boolean, any
function calls.wait(socket, promise, deadline)
  if (socket.block or deadline) and promise:state() == "pending" then
    local limit = (socket.block or math.huge) * 1000
    promise = timeout(promise, deadline and math.min(limit, deadline - now()) or limit)
  end
  return calls.await(socket, promise)
end

---When a call that begins now has to end.
---@param socket evloop.socket.Object
---@return number?
function calls.deadline(socket)
  return socket.total and now() + socket.total * 1000
end

---Keeps a task whose calls never have to wait from holding up the others, or its cancellation.
---@param socket evloop.socket.Object
function calls.give_way(socket)
  calls.await(socket, DONE)
end

---The same for a call that has no socket of its own.
function calls.pause()
  await(DONE)
end

---Lets an operation outlast the call that began it. Only a later call tells of its failure.
---@param promise evloop.Promise
---@return evloop.Promise
function calls.keep(promise)
  if promise:state() ~= "fulfilled" then
    promise:shared():catch(calls.ignore):unref()
  end
  return promise
end

---Raises for a bad argument of the function that calls this, or of one `depth` calls further up.
---@param name string
---@param position integer
---@param problem string
---@param depth? integer
function calls.refuse(name, position, problem, depth)
  error(("bad argument #%d to '%s' (%s)"):format(position, name, problem), 3 + (depth or 0))
end

---@param name string
---@param position integer
---@param value any
---@param depth? integer as for `refuse`
---@return string
function calls.check_string(name, position, value, depth)
  if type(value) ~= "string" and type(value) ~= "number" then
    calls.refuse(name, position, "string expected, got " .. type(value), 1 + (depth or 0))
  end
  return tostring(value)
end

---@param name string
---@param position integer
---@param value any
---@return number
function calls.check_number(name, position, value)
  local number = tonumber(value)
  if not number or number ~= number then
    calls.refuse(name, position, "number expected, got " .. type(value), 1)
  end
  return number --[[@as number]]
end

return calls
