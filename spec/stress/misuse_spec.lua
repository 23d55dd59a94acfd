local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"

describe("every public function and method, given whatever is at hand,", function()
  local first = tonumber(os.getenv "EVLOOP_SEED" or 1)
  for seed = first, first + 2 do
    it(("gives a result or a clear error (seed %d)"):format(seed), function()
      local place <close> = folder()
      local source = ([[
        arg = { %q, %d, 3000 }
        dofile "spec/stress/scenarios/misuse.lua"
      ]]):format(place.path, seed)
      local status, stdout, stderr = helpers.run_lua(source, { timeout = 120 })
      assert.same({ 0, "done\n" }, { status, stdout }, stderr)
    end)
  end
end)
