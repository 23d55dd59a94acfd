-- Which parts of src/ may know of which.
local tree = require "spec.support.tree"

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
  http = 5,
}
local LUA_HEADERS = { ["lua.h"] = 1, ["lauxlib.h"] = 1, ["lualib.h"] = 1, ["luaconf.h"] = 1 }

describe("the sources", function()
  -- Calls `offends(file, name, argument)` for each preprocessor directive in the folders of src/,
  -- and lists those for which it returns true.
  local function offences(offends)
    local found = {}
    for _, path in ipairs(tree.lines_of "find src -name '*.[ch]'") do
      local file = { path = path, folder = path:match "^src/([^/]+)/", text = tree.read(path) }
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
    for _, path in ipairs(tree.lines_of "find src -mindepth 2 -name '*.[ch]'") do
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

  -- Lists the lines outside the scheduler, or inside it, that match any of the patterns.
  local function lines_with(inside, patterns)
    local found = {}
    for _, path in ipairs(tree.lines_of "find src -name '*.[ch]'") do
      if (path:find "^src/scheduler/" ~= nil) == inside then
        for line in tree.read(path):gmatch "[^\n]+" do
          for _, pattern in ipairs(patterns) do
            found[#found + 1] = line:find(pattern) and path .. ": " .. line or nil
          end
        end
      end
    end
    return found
  end

  it("use the scheduler only through its three headers", function()
    local face = { operation = true, task = true, driver = true }
    local found = offences(function(file, name, argument)
      local header = (included(name, argument) or ""):match "^scheduler/(.*)%.h$"
      return header and file.folder ~= "scheduler" and not face[header]
    end)
    assert.same({}, found)
  end)

  it("leave the fields of a promise to the scheduler", function()
    local patterns = { "%->traits", "%->waiters", "%->holders", "%->starter" }
    for _, field in ipairs { "flags", "traits", "waiters", "state", "anchor", "kind", "id" } do
      patterns[#patterns + 1] = "promise%." .. field .. "%f[^%w_]"
      patterns[#patterns + 1] = "promise%->" .. field .. "%f[^%w_]"
    end
    assert.same({}, lines_with(false, patterns))
  end)

  it("define the loop and a promise's flags where only the scheduler sees them", function()
    for _, header in ipairs { "operation", "task", "driver" } do
      local text = tree.read("src/scheduler/" .. header .. ".h")
      assert.is_nil(text:match "struct Loop {" or text:match "PINNED")
      assert.is_nil(text:match '#include "scheduler/%a+/')
    end
  end)

  it("name no layer above the scheduler in it", function()
    local patterns = {}
    for _, word in ipairs { "background", "embed", "worker", "stream", "socket", "channel" } do
      patterns[#patterns + 1] = "%f[%a]" .. word
      patterns[#patterns + 1] = "%f[%a]" .. word:gsub("^.", string.upper)
    end
    assert.same({}, lines_with(true, patterns))
  end)

  it("leave Lua's private fields, and the host's allocator, alone", function()
    for _, inside in ipairs { true, false } do
      assert.same({}, lines_with(inside, { "i_ci", "lua_setallocf" }))
    end
  end)

  it("reach the core from tls/ and http/ only through evloop.h", function()
    local found = offences(function(file, name, argument)
      local header = name == "include" and argument:match '^"(.-)"'
      if not header or (file.folder ~= "tls" and file.folder ~= "http") then
        return false
      end
      local own = header:match("^" .. file.folder .. "/([^/]+)$") or header:match "^[^/]+$"
      local found_here = own and io.open(("src/%s/%s"):format(file.folder, own))
      return header ~= "evloop.h" and not (found_here and found_here:close())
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
