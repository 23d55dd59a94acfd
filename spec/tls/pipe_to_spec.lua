local model = require "spec.support.piping"
local secure = require "spec.support.secure"

teardown(model.remove_files)

secure.each_mode(function()
  describe("pipe_to", function()
    it("keeps bytes in order to and from TLS", function()
      local tls = model.connections(secure.pair)
      model.check_every_pair({ model.TCP, model.FILE, tls }, tls)
    end)
  end)
end)
