local ev = require "evloop"

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read "a"
end

local function list(command)
  local pipe <close> = assert(io.popen(command))
  local paths = {}
  for path in pipe:lines() do
    paths[#paths + 1] = path
  end
  table.sort(paths)
  return paths
end

local function read_docs()
  local pages = {}
  for index, path in ipairs(list "ls docs/*.md") do
    pages[index] = read(path)
  end
  return table.concat(pages, "\n")
end

local function module_name(path)
  return (path:match("^lua/(.*)%.lua$"):gsub("/init$", ""):gsub("/", "."))
end

local function has_field(source, name)
  return source:find("\n%-%-%-@field " .. name .. "%?? ") ~= nil
end

local function has_annotated_definition(source, name)
  local annotation = "\n%-%-%-@[^\n]*\n"
  return source:find(annotation .. "[%w_]+%." .. name .. " =") ~= nil
    or source:find(annotation .. "function [%w_]+%." .. name .. "%(") ~= nil
end

local function keys_failing(exports, check)
  local names = {}
  for name in pairs(exports) do
    if not check(name) then
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return names
end

describe("the public face", function()
  local docs = read_docs()

  local function is_documented(prefix, name)
    return docs:find("%f[%w_]" .. prefix .. name .. "%f[^%w_]") ~= nil
  end

  for _, path in ipairs(list "ls lua/evloop/*.lua") do
    local module = module_name(path)

    describe(module, function()
      it("annotates every name that it exports", function()
        local source = read(path)
        local missing = keys_failing(require(module), function(name)
          return has_field(source, name) or has_annotated_definition(source, name)
        end)
        assert.same({}, missing)
      end)

      it("has every name that it exports in the docs", function()
        local prefix = module == "evloop" and "ev" or module:match "[^.]+$"
        local missing = keys_failing(require(module), function(name)
          return is_documented(prefix .. "%.", name)
        end)
        assert.same({}, missing)
      end)
    end)
  end

  describe("evloop.Promise", function()
    local methods = getmetatable(ev.promise()).methods
    local class = read("lua/evloop/init.lua"):match "%-%-%-@class evloop%.Promise(\n.-\n)\n"

    it("annotates exactly the methods that a promise has", function()
      local annotated = {}
      for name in class:gmatch "\n%-%-%-@field ([%w_]+)" do
        annotated[name] = true
      end
      local actual = {}
      for name in pairs(methods) do
        actual[name] = true
      end
      assert.same(actual, annotated)
    end)

    it("has every method in the docs", function()
      local missing = keys_failing(methods, function(name)
        return is_documented("p:", name)
      end)
      assert.same({}, missing)
    end)
  end)
end)
