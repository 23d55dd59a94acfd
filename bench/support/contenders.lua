-- The columns of the table. A contender runs the workload's function named by `version`, if the
-- workload has one, and `module` is installed or `is_available` says so. `start` prepares the
-- process and returns the library's monotonic clock, in milliseconds.

local shell = require "support.shell"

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

local function has_nginx()
  return shell.exists(shell.NGINX_ROOT .. "/usr/sbin/nginx")
end

local function has_node()
  return os.execute "command -v node >/dev/null"
end

local function has_limit()
  return shell.program "server" ~= nil
end

local contenders = {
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
  { name = "nginx", version = "nginx", is_available = has_nginx, peer = true },
  { name = "node", version = "node", is_available = has_node, peer = true },
  { name = "limit", version = "limit", is_available = has_limit, start = start_evloop },
}

function contenders.named(name)
  for _, contender in ipairs(contenders) do
    if contender.name == name then
      return contender
    end
  end
  error("no such contender: " .. name, 0)
end

return contenders
