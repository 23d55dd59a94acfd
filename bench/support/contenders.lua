-- The columns of the table. A contender runs the workload's function named by `version`, if the
-- workload has one and `module` is installed. `start` prepares the process and returns the
-- library's monotonic clock, in milliseconds.

local function start_evloop()
  return require("evloop").now
end

-- The workload and its support are the program. Whatever else they load is a library.
local function program_modules()
  local names = {}
  for name in pairs(package.loaded) do
    if name:find "^workloads%." or name:find "^support%." then
      names[#names + 1] = name
    end
  end
  return names
end

local function start_evloop_thread()
  local ev = require "evloop"
  assert(ev.event_loop_start { interrupt = program_modules() }, "the loop thread did not start")
  return ev.now
end

local function start_luv()
  local hrtime = require("luv").hrtime
  return function()
    return hrtime() / 1e6
  end
end

local function start_cqueues()
  local monotime = require("cqueues").monotime
  return function()
    return monotime() * 1e3
  end
end

return {
  { name = "evloop", version = "evloop", module = "evloop", start = start_evloop },
  {
    name = "evloop+thread",
    version = "evloop",
    module = "evloop",
    start = start_evloop_thread,
    threaded = true,
  },
  { name = "luv", version = "luv", module = "luv", start = start_luv, peer = true },
  { name = "cqueues", version = "cqueues", module = "cqueues", start = start_cqueues, peer = true },
  { name = "cjson", version = "cjson", module = "cjson", start = start_evloop, peer = true },
  {
    name = "one-thread",
    version = "one_thread",
    module = "evloop",
    start = start_evloop,
    peer = true,
  },
  {
    name = "full-handshake",
    version = "full_handshake",
    module = "evloop",
    start = start_evloop,
    peer = true,
  },
  { name = "limit", version = "limit", module = "evloop", start = start_evloop },
}
