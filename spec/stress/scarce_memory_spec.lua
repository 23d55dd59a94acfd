local programs = require "spec.support.programs"

for _, mode in ipairs { "cooperative", "background" } do
  -- How many of the runs, one for each allocation, ended in a memory error, as a fraction.
  local function share_of_failures(refusals)
    local arguments = ("spec/stress/scenarios/scarce_memory.lua %s %s"):format(refusals, mode)
    local output = programs.host_output("failing_allocator", arguments)
    local runs, failures = output:match "runs=(%d+) failures=(%d+)\n"
    assert.is_true(tonumber(runs) > 500, output)
    return failures / runs
  end

  describe(
    ("an allocator that fails at the Nth allocation, for every N (%s),"):format(mode),
    function()
      it("mostly costs only a collection if it fails once", function()
        assert.is_true(share_of_failures "once" < 0.5)
      end)

      it("gives the host a memory error if the second try fails too", function()
        assert.is_true(share_of_failures "twice" > 0.5)
      end)

      it("gives the host a memory error if it fails from then on", function()
        assert.is_true(share_of_failures "always" > 0.5)
      end)
    end
  )
end

describe("a memory error in the owner of workers", function()
  it("leaves no job unsettled", function()
    local arguments = "spec/stress/scenarios/scarce_memory_pool.lua twice cooperative"
    assert.matches("runs=%d+ failures=[1-9]", programs.host_output("failing_allocator", arguments))
  end)
end)

describe("a memory error during I/O #unix", function()
  it("leaves no promise pending", function()
    local arguments = "spec/stress/scenarios/scarce_memory_io.lua twice cooperative"
    assert.matches("runs=%d+ failures=[1-9]", programs.host_output("failing_allocator", arguments))
  end)
end)

local SCENES = [[
  tasks chains adoption await_all await_any await_all_settled race first timeout with_timeout group
  map channel lock pool
]]

describe("a memory error at any allocation", function()
  for scene in SCENES:gmatch "%S+" do
    it("leaves no promise pending: " .. scene, function()
      for _, mode in ipairs { "cooperative", "background" } do
        local arguments = "spec/stress/scenarios/scarce_memory_tasks.lua twice %s %s"
        local output = programs.host_output("failing_allocator", arguments:format(mode, scene))
        assert.is_true(tonumber(output:match "runs=(%d+)") > 50, output)
      end
    end)
  end
end)
