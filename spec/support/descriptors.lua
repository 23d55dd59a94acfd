-- Descriptors for one spec: `local fds <close> = descriptors()` closes those it made.
local sys = require "sys"

local Descriptors = {}
Descriptors.__index = Descriptors

function Descriptors:own(...)
  for _, fd in ipairs { ... } do
    self.open[fd] = true
  end
  return ...
end

function Descriptors:pipe()
  return self:own(sys.pipe())
end

function Descriptors:socketpair()
  return self:own(sys.socketpair())
end

function Descriptors:close(fd)
  self.open[fd] = nil
  sys.close(fd)
end

function Descriptors:__close()
  for fd in pairs(self.open) do
    sys.close(fd)
  end
end

return function()
  return setmetatable({ open = {} }, Descriptors)
end
