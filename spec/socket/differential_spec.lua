-- The same calls on LuaSocket and on evloop.socket, with the same results.
local helpers = require "spec.support.helpers"
local scenes = require "spec.support.socket_scenes"

describe("evloop.socket, beside LuaSocket, #unix #luasocket", function()
  local names, expected = {}, {}
  for name in pairs(scenes.list) do
    names[#names + 1] = name
  end
  table.sort(names)

  setup(function()
    for name, scene in pairs(scenes.list) do
      expected[name] = scenes.play(scene, require "socket", require "socket.unix")
    end
  end)

  helpers.each_mode(function()
    for _, name in ipairs(names) do
      local function compare()
        local socket, unix = require "evloop.socket", require "evloop.internal.socket.unix"
        assert.not_equal(require("socket").tcp, socket.tcp)
        local notes = scenes.play(scenes.list[name], socket, unix)
        for index = 1, math.max(#notes, #expected[name]) do
          assert.same(expected[name][index], notes[index], "note " .. index)
        end
      end
      it("agrees in main code on " .. name:gsub("_", " "), compare)
      it("agrees in a task on " .. name:gsub("_", " "), helpers.in_task(compare))
    end
  end)
end)
