-- Every relative link of the documentation leads to a file, and to a heading if it names one.
local tree = require "spec.support.tree"

local function prose_of(path)
  return (tree.read(path):gsub("```.-```", ""))
end

local function has_heading(path, anchor)
  for heading in ("\n" .. prose_of(path)):gmatch "\n#+ ([^\n]*)" do
    if heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor then
      return true
    end
  end
  return false
end

local function leads_somewhere(page, link)
  local name, anchor = link:match "^([^#]*)#?(.*)$"
  local path = name == "" and page or page:gsub("[^/]*$", "") .. name
  local file <close> = io.open(path)
  return file ~= nil and (anchor == "" or has_heading(path, anchor))
end

describe("the links of", function()
  for _, page in ipairs(tree.lines_of "ls README.md CHANGELOG.md docs/*.md") do
    it(page .. " lead somewhere", function()
      local broken = {}
      for link in prose_of(page):gmatch "%]%(([^:%s)]+)%)" do
        broken[#broken + 1] = not leads_somewhere(page, link) and link or nil
      end
      assert.same({}, broken)
    end)
  end
end)
