-- What the rock holds, what the built module shows to the outside, and the layering of src/.

local MODULE = os.getenv "EVLOOP_BUILD" .. "/evloop/core.so"

-- A folder of src/ may include headers from itself and from folders of a lower rank.
local RANK = {
  platform = 1,
  reactor = 2,
  binding = 2,
  scheduler = 3,
  background = 4,
  sync = 5,
  io = 5,
  worker = 5,
  embed = 5,
  tls = 5,
}
local LUA_HEADERS = { ["lua.h"] = 1, ["lauxlib.h"] = 1, ["lualib.h"] = 1, ["luaconf.h"] = 1 }

local function output_of(command)
  local pipe = assert(io.popen(command))
  local lines = {}
  for line in pipe:lines() do
    lines[#lines + 1] = line
  end
  assert(pipe:close())
  table.sort(lines)
  return lines
end

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read "a"
end

describe("the rockspec", function()
  local rockspec = {}
  assert(loadfile("rockspec/evloop-scm-1.rockspec", "t", rockspec))()
  local modules = rockspec.build.modules

  it("lists the files that the Makefile builds (`make rockspec` updates it)", function()
    local listed = { table.unpack(modules["evloop.core"].sources) }
    for _, module in pairs(modules) do
      if type(module) == "string" then
        listed[#listed + 1] = module
      end
    end
    table.sort(listed)
    local built = output_of "MAKEFLAGS= make --silent manifest"
    assert.equal(table.concat(built, "\n"), table.concat(listed, "\n"))
  end)

  it("names each Lua module after its path", function()
    for name, module in pairs(modules) do
      if type(module) == "string" then
        assert.equal("lua/" .. name:gsub("%.", "/") .. ".lua", module)
      end
    end
  end)
end)

describe("the built module", function()
  if read(MODULE):sub(1, 4) ~= "\127ELF" then
    pending "is inspected on ELF systems only"
    return
  end

  local function symbols(selection)
    return output_of(("nm -D %s '%s' | awk '{ print $NF }'"):format(selection, MODULE))
  end

  it("exports only its entry point", function()
    local exported = {}
    for _, name in ipairs(symbols "--defined-only") do
      -- A leading underscore marks the linker's and the sanitizers' own symbols.
      if not name:find "^_" then
        exported[#exported + 1] = name
      end
    end
    assert.equal("luaopen_evloop_core", table.concat(exported, " "))
  end)

  it("takes Lua from its host instead of linking it", function()
    local dynamic = table.concat(output_of(("readelf -d '%s'"):format(MODULE)), "\n")
    assert.is_nil(dynamic:match "%[liblua[^%]]*%]")
    assert.matches("\nlua_", "\n" .. table.concat(symbols "--undefined-only", "\n"))
  end)
end)

describe("the sources", function()
  -- Calls `offends(file, name, argument)` for each preprocessor directive in the folders of src/,
  -- and lists those for which it returns true.
  local function offences(offends)
    local found = {}
    for _, path in ipairs(output_of "find src -name '*.[ch]'") do
      local file = { path = path, folder = path:match "^src/([^/]+)/", text = read(path) }
      for name, argument in ("\n" .. file.text):gmatch "\n[ \t]*#[ \t]*(%a+)[ \t]*([^\n]*)" do
        if offends(file, name, argument) then
          found[#found + 1] = ("%s: #%s %s"):format(path, name, argument)
        end
      end
    end
    return found
  end

  local function included(name, argument)
    return name == "include" and argument:match '^["<](.-)[">]' or nil
  end

  it("are in the folders of known layers", function()
    for _, path in ipairs(output_of "find src -mindepth 2 -name '*.[ch]'") do
      assert(RANK[path:match "^src/([^/]+)/"], path .. " is in no layer")
    end
  end)

  it("keep Lua out of the platform and the reactor", function()
    local found = offences(function(file, name, argument)
      local header = included(name, argument)
      local lua_free = file.folder == "platform" or file.folder == "reactor"
      return lua_free and (LUA_HEADERS[header] or header == "evloop.h")
    end)
    assert.same({}, found)
  end)

  it("have no conditional compilation outside the platform, but for include guards", function()
    local found = offences(function(file, name, argument)
      local hides_differences = file.folder == "platform" or file.path == "src/binding/versions.h"
      if hides_differences or not (name:find "^if" or name:find "^el") then
        return false
      end
      if file.path == "src/evloop.h" and argument == "__cplusplus" then
        return false
      end
      local guard = file.path:find "%.h$" and file.text:match "#ifndef ([%w_]+_H)\n#define %1\n"
      return not (name == "ifndef" and argument == guard)
    end)
    assert.same({}, found)
  end)

  it("never include from a layer above or beside their own", function()
    local found = offences(function(file, name, argument)
      local header = included(name, argument)
      if not (header and file.folder) then
        return false
      end
      local folder = header:gsub("%.%./", ""):match "^([^/]+)/"
      return RANK[folder] and folder ~= file.folder and RANK[folder] >= RANK[file.folder]
    end)
    assert.same({}, found)
  end)
end)
