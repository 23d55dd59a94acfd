-- The programs in examples/ that use workers, as child processes.
local fs = require "evloop.fs"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local programs = require "spec.support.programs"

local soon = helpers.soon

helpers.each_mode(function(mode)
  describe("examples/compress.lua #unix", function()
    it("gets the same from idle time and from a pool, and can expand it", function()
      local path = os.tmpname()
      soon(fs.write_file(path, ("a"):rep(5050)))
      local command = programs.example(mode, "compress", { path, "/dev/null", "README.md" })
      local result = soon(process.run(command))
      os.remove(path)
      assert.same({ 0, "" }, { result.code, result.stderr })
      assert.matches(
        ": 5050 %-> 200 bytes\n/dev/null: 0 %-> 0 bytes\nREADME.md: %d+",
        result.stdout
      )
    end)
  end)

  describe("examples/every_core.lua #unix", function()
    local function serve(port)
      return process.spawn(programs.example(mode, "every_core", { port, 2, stderr = "pipe" }))
    end

    it("answers on one port from each of its threads, until SIGTERM", function()
      local server <close> = serve(0)
      local port = tonumber(soon(server.stderr:read_line()):match ":(%d+) with 2 threads$")
      local seen = {}
      for _ = 1, 60 do
        local client <close> = soon(net.connect("127.0.0.1", port))
        client:write "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
        assert.matches("^HTTP/1.1 200 OK", soon(client:read_until "\r\n\r\n"))
        seen[soon(client:read_line())] = true
      end
      assert.same({ ["hello from thread 1"] = true, ["hello from thread 2"] = true }, seen)
      server:kill "TERM"
      assert.equal("", soon(server.stderr:read_all()))
      assert.equal(0, soon(server:wait()).code)
    end)

    it("fails if the port is taken", function()
      local taken <close> = net.listen()
      local server <close> = serve((select(2, taken:address())))
      assert.matches("in use", soon(server.stderr:read_all()))
      assert.equal(1, soon(server:wait()).code)
    end)
  end)
end)
