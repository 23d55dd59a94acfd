-- What the rock holds, and what the built module shows to the outside.
local tree = require "spec.support.tree"

local MODULE = os.getenv "EVLOOP_BUILD" .. "/evloop/core.so"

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
    local built = tree.lines_of "MAKEFLAGS= make --silent manifest"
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

describe("the built module #elf", function()
  local function symbols(selection)
    return tree.lines_of(("nm -D %s '%s' | awk '{ print $NF }'"):format(selection, MODULE))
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
    local dynamic = table.concat(tree.lines_of(("readelf -d '%s'"):format(MODULE)), "\n")
    assert.is_nil(dynamic:match "%[liblua[^%]]*%]")
    assert.matches("\nlua_", "\n" .. table.concat(symbols "--undefined-only", "\n"))
  end)
end)
