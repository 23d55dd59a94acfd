-- What evloop offers, as its Lua sources tell: the public modules, and the classes with methods.

local fs = require "evloop.fs"
local tree = require "spec.support.tree"

local ROOT = assert(package.searchpath("evloop", package.path)):match "^(.*)/init%.lua$"

local face = { modules = {}, classes = {} }

local function add_method(class, name)
  face.classes[class] = face.classes[class] or {}
  table.insert(face.classes[class], name)
end

-- A method is a field that takes `self`, or is defined on the local that follows the annotation.
local function add_classes(source)
  for name, class in source:gmatch "%-%-%-@field ([%w_]+) fun%(self: ([%w_.]+)" do
    add_method(class, name)
  end
  for class, rest in source:gmatch "%-%-%-@class ([%w_.]+)()" do
    local holder = source:match("\n([^-][^\n]*)", rest):match "^local ([%w_]+)"
    for name in source:gmatch("\nfunction " .. (holder or "?") .. ":([%w_]+)") do
      add_method(class, name)
    end
  end
end

for path, kind in fs.walk(ROOT) do
  if kind == "file" then
    local name = path:sub(#ROOT + 2):match "^([%w_]+)%.lua$"
    face.modules[#face.modules + 1] = name == "init" and "evloop" or name and "evloop." .. name
    add_classes(tree.read(path))
  end
end
table.sort(face.modules)

return face
