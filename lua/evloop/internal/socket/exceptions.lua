-- `socket.newtry` and `socket.protect`. Any other error, a cancellation too, passes through.

local core = require "evloop.core"

core.internal_code()

local Thrown = {}

function Thrown:__tostring()
  return tostring(self[1])
end

local exceptions = {}

---@param finalizer? function
---@return function
function exceptions.newtry(finalizer)
  return function(...)
    local ok, err = ...
    if ok then
      return ...
    elseif finalizer then
      finalizer()
    end
    error(setmetatable({ err }, Thrown))
  end
end

---@param ok boolean
---@param ... any
---@return any ...
local function unwrap(ok, ...)
  local err = ...
  if ok then
    return ...
  elseif getmetatable(err) == Thrown then
    return nil, err[1]
  end
  error(err, 0)
end

---@param fn function
---@return function
function exceptions.protect(fn)
  return function(...)
    return unwrap(pcall(fn, ...))
  end
end

return exceptions
