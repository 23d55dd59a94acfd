-- Usage: update_rockspec.lua ROCKSPEC FILE...
-- Makes the Lua files the rockspec's Lua modules, and the C files, if any, its `sources`.

local path = arg[1]

local sources, modules = {}, {}
for _, file in ipairs { table.unpack(arg, 2) } do
  local stem = file:match "^lua/(.*)%.lua$"
  if stem then
    -- "evloop.init" keeps its suffix: LuaRocks installs a module where its name says.
    modules[#modules + 1] = ("      [%q] = %q,\n"):format(stem:gsub("/", "."), file)
  else
    sources[#sources + 1] = ("        %q,\n"):format(file)
  end
end

local function replace_once(text, pattern, replacement)
  local result, count = text:gsub(pattern, function()
    return replacement
  end)
  assert(count == 1, ("%s: expected one match of %q"):format(path, pattern))
  return result
end

local input <close> = assert(io.open(path))
local text = input:read("a"):gsub(' *%["[%w_.]+"%] = "lua/[^\n]*\n', "")
text = replace_once(text, "\n    lua = {\n", "\n    lua = {\n" .. table.concat(modules))
if sources[1] then
  text = replace_once(text, "sources = %b{}", "sources = {\n" .. table.concat(sources) .. "      }")
end

local output <close> = assert(io.open(path, "w"))
assert(output:write(text))
