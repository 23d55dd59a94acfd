-- Each library's idioms in the tables of docs/migrating.md stand word for word in a program of
-- idioms/, which runs them against that library.
local certificates = require "spec.support.certificates"
local helpers = require "spec.support.helpers"
local tree = require "spec.support.tree"

-- The code in each column that has this heading.
local function idioms_of(library)
  local idioms, column = {}, nil
  for line in io.lines "docs/migrating.md" do
    column = line:find "^|" and column
    local index = 0
    for cell in line:gmatch "| ([^|]*)" do
      index = index + 1
      if cell == library .. " " then
        column = index
      elseif index == column then
        for code in cell:gmatch "`(.-)`" do
          idioms[#idioms + 1] = code
        end
      end
    end
  end
  return idioms
end

describe("in docs/migrating.md #default_build", function()
  local dir

  setup(function()
    dir = certificates()
  end)

  teardown(function()
    local _ <close> = dir
  end)

  for _, library in ipairs { "luv", "cqueues", "evloop" } do
    local path = ("spec/project/idioms/%s.lua"):format(library)

    it(("every idiom of %s is in %s"):format(library, path), function()
      local source, idioms = tree.read(path), idioms_of(library)
      assert.is_true(#idioms > 0)
      for _, idiom in ipairs(idioms) do
        assert(source:find(idiom, 1, true), idiom)
      end
    end)

    it(("the idioms of %s work"):format(library), function()
      dir:put("note", "text")
      local program = dir:script(("dofile(%q)(dir)"):format(path))
      assert.same({ 0, "", "" }, { helpers.run_lua(program) })
    end)
  end
end)
