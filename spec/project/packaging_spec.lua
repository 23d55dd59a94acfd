-- What the rock holds, and what the built module shows to the outside.
local tree = require "spec.support.tree"

for rock, manifest in pairs { evloop = "manifest", ["evloop-http"] = "manifest-http" } do
  describe("the rockspec of " .. rock, function()
    local rockspec = {}
    assert(loadfile(("rockspec/%s-scm-1.rockspec"):format(rock), "t", rockspec))()
    local build = rockspec.build

    it("lists the files that the Makefile builds (`make rockspec` updates it)", function()
      local listed = { table.unpack(build.modules and build.modules["evloop.core"].sources or {}) }
      for _, path in pairs(build.install.lua) do
        listed[#listed + 1] = path:match "^lua/.*"
      end
      table.sort(listed)
      local built = tree.lines_of("MAKEFLAGS= make --silent " .. manifest)
      assert.equal(table.concat(built, "\n"), table.concat(listed, "\n"))
    end)

    it("names each Lua module after its path", function()
      for name, path in pairs(build.install.lua) do
        if path:find "^lua/" then
          assert.equal("lua/" .. name:gsub("%.", "/") .. ".lua", path)
        end
      end
    end)
  end)
end

for _, module in ipairs { "core", "http_core" } do
  local path = ("%s/evloop/%s.so"):format(os.getenv "EVLOOP_BUILD", module)

  describe(("the built module evloop.%s #elf"):format(module), function()
    local function symbols(selection)
      return tree.lines_of(("nm -D %s '%s' | awk '{ print $NF }'"):format(selection, path))
    end

    it("exports only its entry point", function()
      local exported = {}
      for _, name in ipairs(symbols "--defined-only") do
        -- A leading underscore marks the linker's and the sanitizers' own symbols.
        if not name:find "^_" then
          exported[#exported + 1] = name
        end
      end
      assert.equal("luaopen_evloop_" .. module, table.concat(exported, " "))
    end)

    it("takes Lua from its host instead of linking it", function()
      local dynamic = table.concat(tree.lines_of(("readelf -d '%s'"):format(path)), "\n")
      assert.is_nil(dynamic:match "%[liblua[^%]]*%]")
      assert.matches("\nlua_", "\n" .. table.concat(symbols "--undefined-only", "\n"))
    end)
  end)
end
