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

  -- LuaSocket 3.1 drops the name after its zero byte, so nothing more can be compared.
  it("agrees that an abstract name can be bound #linux", function()
    local function scene(_, note, own, unix)
      local server = own(unix.stream())
      note(
        server:bind(("\0evloop %p"):format(server)),
        server:listen(),
        tostring(server):match "%b{}"
      )
      note(own(unix.dgram()):bind(("\0evloop %p"):format(server)))
    end
    assert.same(
      scenes.play(scene, nil, require "socket.unix"),
      scenes.play(scene, nil, require "evloop.internal.socket.unix")
    )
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
