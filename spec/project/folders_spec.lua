local tree = require "spec.support.tree"

local MAX_FILES = 32

describe("a folder can be taken in at a glance:", function()
  for _, root in ipairs { "src", "spec" } do
    it(("none in %s/ has more than %d files"):format(root, MAX_FILES), function()
      local counts, crowded = {}, {}
      for _, path in ipairs(tree.lines_of(("find %s -type f"):format(root))) do
        local folder = path:match "^(.*)/"
        counts[folder] = (counts[folder] or 0) + 1
        crowded[folder] = counts[folder] > MAX_FILES and counts[folder] or nil
      end
      assert.is_not_nil(next(counts))
      assert.same({}, crowded)
    end)
  end
end)
