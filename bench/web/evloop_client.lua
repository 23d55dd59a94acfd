-- evloop's HTTP client. The arguments are the contender, the server's port, the number of tasks and
-- the body to expect. Each line of input says how many requests each task makes, and the answer to
-- it is the number of responses.

local contender, port, tasks, body = ...

local ev = require "evloop"
local http = require "evloop.http"

local await, url = ev.await, ("http://127.0.0.1:%d/hello"):format(port)

local received

local function fetch(count)
  for _ = 1, count do
    local response = await(http.request(url))
    assert(response.status == 200 and response.body == body, "wrong response")
    received = received + 1
  end
end

require("support.contenders").named(contender).start()

for line in io.lines() do
  received = 0
  local all = {}
  for index = 1, tonumber(tasks) do
    all[index] = ev.spawn(fetch, tonumber(line))
  end
  await(ev.await_all(all))
  print(received)
  io.stdout:flush()
end
