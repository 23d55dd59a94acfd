-- Makes the workloads in which wrk loads an HTTP server. A plan has the fields that
-- `children.server` and `wrk.start` take, and:
--   path, body    what is asked for, and the body of the right response; the default is an echo
--   file_size     the size of a file to serve at `path`, in place of `body`
--   per_mebibyte  true if the figure is for each MiB that wrk reads, and not for each request
--   has_limit     true if the C server takes part

local certificates = require "spec.support.certificates"
local children = require "web.children"
local ev = require "evloop"
local folder = require "spec.support.folder"
local meter = require "support.meter"
local process = require "evloop.process"
local wire = require "web.wire"
local wrk = require "support.wrk"

local function check_response(url, plan, dir)
  local command = { "curl", "--silent", "--show-error", "--fail", "--noproxy", "*", url }
  local function add(option, value)
    table.move({ option, value }, 1, 2, #command + 1, command)
  end
  for _, header in ipairs(plan.headers) do
    add("--header", header)
  end
  if plan.secure then
    add("--cacert", dir / "ca.pem")
  end
  if plan.upload then
    add("--data-binary", "@" .. dir:put("upload", ("x"):rep(plan.upload)))
  end
  local result = ev.await(process.run(command))
  assert(result.code == 0 and result.stdout == plan.body, "wrong response " .. result.stderr)
end

local function measure(contender, plan)
  local dir <close> = plan.secure and certificates() or folder()
  if plan.file_size then
    plan.body = ("0123456789abcde\n"):rep(plan.file_size // 16)
    dir:put(plan.path, plan.body)
  end
  local server <close> = children.server(contender, plan, dir)
  local url = ("%s://127.0.0.1:%d%s"):format(
    plan.secure and "https" or "http",
    server.port,
    plan.path
  )
  check_response(url, plan, dir)

  local function load()
    local responses, bytes = wrk.start(url, plan)()
    assert(bytes > responses * #plan.body, "the responses are too short")
    return plan.per_mebibyte and bytes / (1 << 20) or responses
  end
  load()
  return meter.child_cpu_ns(server.pid, load) / (plan.per_mebibyte and 1000 or 1)
end

return function(plan)
  plan.headers, plan.path = wire.BROWSER_HEADERS, plan.path or wire.PATH
  plan.body = plan.body or wire.echo_of(plan.path)
  plan.response = children.response(plan.body)
  local unit = plan.per_mebibyte and "CPU µs a MiB" or "CPU ns a request"
  return children.workload(unit, function(contender)
    return measure(contender, plan)
  end, plan.has_limit)
end
