-- An HTTP client's tasks make small requests, one after another, to the C server.

local children = require "web.children"
local meter = require "support.meter"

local TASKS, WARM_UP_REQUESTS, REQUESTS, BODY = 32, 1000, 3000, "Hello, world!"

local function measure(contender)
  local server <close> = children.fixed_server(children.response(BODY))
  local client <close>, fetch = children.client(contender, server.port, TASKS, BODY)
  fetch(WARM_UP_REQUESTS)
  return meter.child_cpu_ns(client.pid, function()
    assert(fetch(REQUESTS) == TASKS * REQUESTS, "wrong count of responses")
    return TASKS * REQUESTS
  end)
end

return {
  unit = "CPU ns a request",
  in_child = true,
  evloop = measure,
  node = measure,
  limit = measure,
}
