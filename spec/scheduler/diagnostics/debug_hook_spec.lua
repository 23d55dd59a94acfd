local ev = require "evloop"
local helpers = require "spec.support.helpers"

local await, sleep = ev.await, ev.sleep

local function line_after_a_wait()
  await(sleep(1))
  return debug.getinfo(1, "l").currentline
end

-- Whether a line hook that is set during `start` hears of the line that its promise gives.
local function is_heard(start)
  local heard, source = {}, debug.getinfo(1, "S").source
  debug.sethook(function(_, line)
    heard[line] = heard[line] or debug.getinfo(2, "S").source == source
  end, "l")
  local ok, line = pcall(function()
    return await(start())
  end)
  debug.sethook()
  assert(ok, line)
  return heard[line] == true
end

describe("a hook that main code has set hears of", function()
  helpers.each_mode(function()
    for name, start in pairs {
      ["a task"] = function()
        return ev.spawn(line_after_a_wait)
      end,
      ["a task's task"] = function()
        return ev.spawn(ev.spawn, line_after_a_wait)
      end,
      ["a task that a coroutine spawns"] = function()
        return coroutine.wrap(ev.spawn)(line_after_a_wait)
      end,
      ["a handler"] = function()
        return sleep(1):next(line_after_a_wait)
      end,
      ["a late item of a map"] = function()
        return ev.map({ sleep, line_after_a_wait }, function(fn)
          return await(fn(1))
        end, { limit = 1 }):next(function(lines)
          return lines[2]
        end)
      end,
    } do
      it(name, function()
        assert.is_true(is_heard(start))
      end)
    end

    it("nothing that is spawned after it was removed", function()
      debug.sethook(function() end, "l")
      debug.sethook()
      assert.is_nil(await(ev.spawn(debug.gethook)))
    end)
  end)
end)
