-- A module with a class, plain data and private state, for the specs of copying.
local shapes = { settings = { unit = "m" }, Square = {}, NONE = {}, log = {} }
shapes.Square.__index = shapes.Square

local made = 0

function shapes.Square:area()
  return self.side * self.side
end

function shapes.square(side)
  made = made + 1
  return setmetatable({ side = side }, shapes.Square)
end

function shapes.count()
  return made
end

return shapes
