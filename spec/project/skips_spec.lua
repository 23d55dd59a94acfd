-- Every build declares every spec. One that cannot run everywhere has a tag from support/needs.lua,
-- or is declared by `helpers.in_mode`.
local tree = require "spec.support.tree"

local DECLARERS = { "describe", "it", "spec", "case", "each_mode", "in_mode", "in_task" }

local function declares(code)
  local called = code:match "^[%w_.]-([%w_]+)%("
  for _, name in ipairs(DECLARERS) do
    if called == name then
      return true
    end
  end
  return false
end

-- The source without its comments and the contents of its strings, on the same lines.
local function code_of(source)
  local code = source:gsub("%[(=*)%[(.-)%]%1%]", function(_, text)
    return '""' .. text:gsub("[^\n]", "")
  end)
  return (code:gsub("([\"'])[^\n]-%1", '""'):gsub("%-%-[^\n]*", ""))
end

-- Whether the innermost function of the open `blocks` is a spec, a group of them or the file, and
-- whether an `if` has been opened since.
local function position_in(blocks)
  local conditional = false
  for index = #blocks, 1, -1 do
    local code = blocks[index].code
    if code:find "%f[%w_]function%f[^%w_]" then
      local argument = code:find "^function%(" and index > 1 and declares(blocks[index - 1].code)
      return declares(code) or argument, conditional
    end
    conditional = conditional or code:find "^if%f[^%w_]" or code:find "^else" or code == "then"
  end
  return true, conditional
end

-- The numbers of the lines that skip specs. The formatter makes indentation show the blocks.
local function skips_in(source)
  local found, blocks, number = {}, {}, 0
  for indent, code in code_of(source):gmatch "( *)([^\n]*)\n" do
    number = number + 1
    if code ~= "" then
      while blocks[1] and blocks[#blocks].depth >= #indent do
        blocks[#blocks] = nil
      end
      local among_specs, conditional = position_in(blocks)
      if
        among_specs and conditional and code:find "^return%s*$"
        or conditional and declares(code)
        or (" " .. code):find '[^%w_.:]pending ?[("]'
      then
        found[#found + 1] = number
      end
      blocks[#blocks + 1] = { depth = #indent, code = code }
    end
  end
  return found
end

describe("a skip without a tag", function()
  it("is told from a helper's return and a child program's", function()
    local found = skips_in [==[
if slow then
  return
end
describe("a", function()
  if fast then
    it("b", check)
  end
  it("c", function()
    if slow then
      return -- not here
    end
    pending "later"
  end)
  local function helper()
    if done then
      return
    end
  end
  it("is pending (for now)", run [[
    if done then
      return
    end
  ]])
end)
]==]
    assert.same({ 2, 6, 10, 12 }, found)
  end)

  it("is in no file of specs", function()
    local found = {}
    for _, path in ipairs(tree.lines_of "find spec -name '*_spec.lua'") do
      for _, line in ipairs(skips_in(tree.read(path))) do
        found[#found + 1] = path .. ":" .. line
      end
    end
    assert.same({}, found)
  end)
end)
