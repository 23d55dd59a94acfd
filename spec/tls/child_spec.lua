local ev = require "evloop"
local process = require "evloop.process"
local secure = require "spec.support.secure"

secure.each_mode(function()
  describe("a TLS stream #unix", function()
    it("is not given to a child, and is left whole", function()
      local client, server = secure.pair()
      local _, err = pcall(process.spawn, { "cat", stdin = server, stdout = server })
      assert.equal("EBUSY", err.code)
      assert.matches("TLS", err.message)
      client:write "secret\n"
      assert.equal("secret", ev.await(server:read_line()))
    end)
  end)
end)
