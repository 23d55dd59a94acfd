-- How many threads pools take, and that they give them back.
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local process = require "evloop.process"

local PRINT_SIZE = 'print(require("evloop.worker").pool().size)'

local function size_under(...)
  local command = { ... }
  table.move({ os.getenv "EVLOOP_LUA", "-e", PRINT_SIZE }, 1, 3, #command + 1, command)
  local result = ev.await(process.run(command))
  assert.same({ 0, "" }, { result.code, result.stderr })
  return tonumber(result.stdout)
end

--- The size for a process that sees these as its groups, and a folder as their file system.
local function size_in(groups, mount, files)
  local dir <close> = folder()
  dir:shell "mkdir -p 'c g/a/b'"
  dir:put("cgroup", groups)
  dir:put("mountinfo", "1 1 0:1 / / rw - ext4 x rw\n2 1 0:2 " .. mount:format(dir / [[c\040g]]))
  for name, text in pairs(files) do
    dir:put("c g/" .. name, text .. "\n")
  end
  local script = 'for f in cgroup mountinfo; do mount --bind "$0/$f" /proc/$$/$f; done; exec "$@"'
  return size_under("unshare", "-rm", "sh", "-ec", script, dir.path)
end

describe("the default size of a pool #linux #threads", function()
  it("follows the affinity", function()
    local status <close> = assert(io.open "/proc/self/status")
    local core = status:read("a"):match "Cpus_allowed_list:%s*(%d+)"
    assert.equal(1, size_under("taskset", "-c", core))
  end)

  it("follows the least quota of cgroup v2, rounded up #mounts", function()
    local groups, mount = "0::/a/b\n", "/ %s rw shared:1 - cgroup2 cgroup2 rw\n"
    local cores = size_in("", mount, {})
    assert.equal(cores, size_in(groups, mount, { ["a/b/cpu.max"] = "max 100000" }))
    assert.equal(math.min(cores, 2), size_in(groups, mount, { ["a/b/cpu.max"] = "1001 1000" }))
    local nested = { ["a/b/cpu.max"] = "800000 100000", ["a/cpu.max"] = "50000 100000" }
    assert.equal(1, size_in(groups, mount, nested))
    assert.equal(1, size_in("0::/\n", mount, { ["cpu.max"] = "100000 100000" }))
  end)

  it(
    "follows the quota of cgroup v1, where only the container's part is mounted #mounts",
    function()
      local groups = "3:cpuset:/other\n2:cpu,cpuacct:/box/a\n0::/\n"
      local mount = "/box %s rw - cgroup cgroup rw,cpu,cpuacct\n"
      local function size(quota)
        local files = { ["a/cpu.cfs_quota_us"] = quota, ["a/cpu.cfs_period_us"] = 100000 }
        return size_in(groups, mount, files)
      end
      assert.equal(1, size(100000))
      assert.equal(size_in("", mount, {}), size(-1))
    end
  )
end)

describe("abandoned pools #linux #threads #unchecked", function()
  it("give their threads back, though the program makes too little garbage to collect", function()
    local status, output, errors = helpers.run_lua [[
      local ev, worker = require "evloop", require "evloop.worker"
      local function threads()
        local status <close> = io.open "/proc/self/status"
        return tonumber(status:read("a"):match "Threads:%s*(%d+)")
      end
      local function falls_to(most)
        for _ = 1, 2000 do
          if threads() <= most then return true end
          require("sys").sleep(10)
        end
      end
      local ballast = ("x"):rep(32 << 20)
      ev.await(worker.pool(1):close())
      collectgarbage()
      local before = threads()
      for _ = 1, 20 do ev.await(worker.pool(2):work(math.abs, 1)) end
      print(falls_to(before + 26))
      collectgarbage()
      print(falls_to(before), #ballast > 0)
    ]]
    assert.same({ 0, "true\ntrue\ttrue\n", "" }, { status, output, errors })
  end)
end)
