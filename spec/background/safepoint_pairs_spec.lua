local busy = require "spec.support.busy"
local ev = require "evloop"
local helpers = require "spec.support.helpers"
local sys = require "sys"

local SIZE = 24

local function table_of(value)
  local t = {}
  for i = 1, SIZE // 2 do
    t[i], t["key" .. i] = value, value
  end
  return t
end

-- A ticker that adds enough keys to `t` to have it rehashed again and again.
local function grow(t)
  local added = 0
  return busy.ticker(function()
    for _ = 1, 16 do
      added = added + 1
      t[-added] = "added"
    end
  end)
end

-- Counts the visits to the keys of `table_of`, and lets the ticker run at each.
local function visitor(ticker)
  local visits = {}
  return visits,
    function(key, value)
      if value ~= "added" then
        visits[key] = (visits[key] or 0) + 1
        ticker:spin()
      end
    end
end

describe("an interrupted traversal", function()
  helpers.in_mode("background", function()
    it("sees each key once while a task adds others", function()
      local t = table_of(true)
      local ticker <close> = grow(t)
      local visits, visit = visitor(ticker)
      for key, value in pairs(t) do
        visit(key, value)
      end
      assert.same(table_of(1), visits)
    end)

    it("does so when it is written with next", function()
      local t = table_of(true)
      local ticker <close> = grow(t)
      local visits, visit = visitor(ticker)
      for key, value in next, t do
        visit(key, value)
      end
      assert.same(table_of(1), visits)
    end)

    it("does so round another traversal of the same table", function()
      local t = table_of(true)
      local ticker <close> = grow(t)
      local visits, visit = visitor(ticker)
      for key, value in pairs(t) do
        for other in pairs(t) do
          if other == key then
            visit(key, value)
          end
        end
      end
      assert.same(table_of(1), visits)
    end)

    it("does so when the safe point is in a coroutine that it resumed", function()
      local t = table_of(true)
      local ticker <close> = grow(t)
      local visits, visit = visitor(ticker)
      for key, value in pairs(t) do
        ev.coroutine.wrap(visit)(key, value)
      end
      assert.same(table_of(1), visits)
    end)

    it("does so when it clears each key that it visits", function()
      local t = table_of(true)
      local ticker <close> = grow(t)
      local visits, visit = visitor(ticker)
      for key, value in pairs(t) do
        t[key] = nil
        visit(key, value)
      end
      assert.same(table_of(1), visits)
    end)

    it("does so when its body is a single line, wherever the safe point falls", function()
      local t, expected = {}, 2000
      for i = 1, expected do
        t["key" .. i] = 1
      end
      local ticker <close> = busy.ticker(function()
        for _ = 1, 200 do
          t[{}] = 0
        end
      end)
      busy.wait(function()
        local sum = 0
        for _, value in pairs(t) do
          sum = sum + value
        end
        assert.equal(expected, sum)
        return ticker.count >= 50
      end)
    end)

    it("sees the values as they are now, and skips keys that were removed", function()
      local t, seen = table_of "old", {}
      local ticker <close> = busy.ticker()
      for key, value in pairs(t) do
        seen[#seen + 1] = value
        if #seen == 1 then
          ticker:spin()
          local kept = next(t, key)
          for other in pairs(t) do
            t[other] = other == kept and "new" or nil
          end
        end
      end
      assert.same({ "old", "new" }, seen)
    end)

    it("lets tasks in between looks at a table that is too large to list each time", function()
      local t = {}
      for i = 1, 200000 do
        t["key" .. i] = i
      end
      local ticker <close> = busy.ticker()
      local before = collectgarbage "count"
      collectgarbage "stop"
      busy.wait(function()
        for _ in pairs(t) do -- luacheck: ignore 512
          for _ = 1, 50 do
          end
          break
        end
        return ticker.count >= 50
      end)
      local kib_per_tick = (collectgarbage "count" - before) / ticker.count
      collectgarbage "restart"
      assert.is_true(kib_per_tick < 2000, "each safe point has listed the keys")
    end)

    it("lets tasks in at the end of a loop that is too large to list", function()
      local t = {}
      for i = 1, 500000 do
        t[i + 0.5] = i
      end
      local ticker <close> = busy.ticker()
      local at_the_end, deadline = 0, busy.deadline()
      while at_the_end == 0 and sys.now() < deadline do
        local inside, long_enough = nil, sys.now() + 30
        for _ in pairs(t) do
          repeat -- so nearly every request for a safe point comes during the loop
            inside = ticker.count
          until sys.now() > long_enough
        end
        at_the_end = at_the_end + (ticker.count > inside and 1 or 0)
      end
      assert.equal(1, at_the_end)
    end)

    it("is let go on in a large table too, once tasks have waited long enough", function()
      local t, size, seen = {}, 100000, 0
      for i = 1, size do
        t["key" .. i] = true
      end
      local ticker <close> = grow(t)
      for _, value in pairs(t) do
        seen = seen + (value == true and 1 or 0)
        if seen == 1 then
          ticker:spin(3)
        end
      end
      assert.equal(size, seen)
    end)

    it("keeps an iterator that is not next", function()
      local ticker <close> = busy.ticker()
      local letters = setmetatable({ hidden = true }, {
        __pairs = function()
          return ipairs { "a", "b", "c" }
        end,
      })
      local seen = {}
      for _, letter in pairs(letters) do
        seen[#seen + 1] = letter
        ticker:spin()
      end
      assert.same({ "a", "b", "c" }, seen)
    end)
  end)
end)
