local ev = require "evloop"
local secure = require "spec.support.secure"
local sockets = require "spec.support.sockets"
local tls = require "evloop.tls"

describe("tls.wrap in a finaliser", function()
  secure.each_mode(function()
    it("encrypts what is written after it", function()
      local near, far = sockets.pair()
      local options, wrapping = secure.client(), nil
      setmetatable({}, {
        __gc = function()
          wrapping = tls.wrap(near, options)
          near:write "secret\n"
        end,
      })
      repeat
        collectgarbage()
      until wrapping
      ev.await(tls.wrap(far, secure.server()))
      assert.equal("secret", ev.await(far:read_line()))
      assert.equal(near, ev.await(wrapping))
    end)
  end)
end)
