-- Makes the workloads in which wrk loads a server that reads lines, and gives a fixed answer to
-- each empty one. Each Lua server ends when its last client has left.

local meter = require "support.meter"
local wrk = require "support.wrk"

local HOST = "127.0.0.1"
local RESPONSE = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!"

local served, clients = 0, 0

-- wrk first tries the port with a connection that sends nothing.
local function was_last_to_leave()
  clients = clients - 1
  return clients == 0 and served > 0
end

local function serve_with_evloop(load)
  local ev = require "evloop"
  local await, listener = ev.await, require("evloop.net").listen { host = HOST }

  local function answer(stream)
    for line in stream:lines() do
      if line == "" then
        served = served + 1
        await(stream:write(RESPONSE))
      end
    end
  end

  load(select(2, listener:address()))
  await(listener:serve(function(stream)
    clients = clients + 1
    pcall(answer, stream) -- wrk resets its connections when its time is up
    stream:abort()
    if was_last_to_leave() then
      listener:close()
    end
  end))
end

local function serve_with_luv(load)
  local uv, by_lines = require "luv", require "support.luv_lines"
  local listener, sigpipe = uv.new_tcp(), uv.new_signal()
  sigpipe:start("sigpipe", function() end)
  sigpipe:unref()

  local function answer(read_line, write)
    clients = clients + 1
    for line in read_line do
      if line == "" then
        served = served + 1
        write(RESPONSE)
      end
    end
    if was_last_to_leave() then
      listener:close()
    end
  end

  assert(listener:bind(HOST, 0))
  assert(listener:listen(1024, function()
    local stream = uv.new_tcp()
    listener:accept(stream)
    stream:nodelay(true)
    by_lines(stream, answer)
  end))
  load(listener:getsockname().port)
  uv.run()
end

local function serve_with_cqueues(load)
  local queue, done = require("cqueues").new(), false
  local listener = assert(require("cqueues.socket").listen(HOST, 0):listen())

  local function answer(socket)
    socket:setmode("tl", "bfA") -- a read does not flush, so that writes are gathered
    for line in socket:lines "*l" do
      if line == "" then
        served = served + 1
        socket:write(RESPONSE)
        if socket:pending() == 0 then
          socket:flush()
        end
      end
    end
  end

  queue:wrap(function()
    for socket in listener:clients { nodelay = true } do
      clients = clients + 1
      queue:wrap(function()
        pcall(answer, socket)
        socket:close()
        done = was_last_to_leave()
      end)
    end
  end)
  load(select(3, listener:localname()))
  repeat
    assert(queue:step())
  until done
end

return function(requests_a_write)
  local function start_load(port)
    return wrk.start(("http://%s:%d/"):format(HOST, port), { pipeline = requests_a_write })
  end

  local function version(serve)
    return function()
      local finish_load
      local total_ns = meter.cpu_ns(1, function()
        serve(function(port)
          finish_load = start_load(port)
        end)
      end)
      local in_flight = served - finish_load()
      assert(
        in_flight >= 0 and in_flight <= wrk.CONNECTIONS * requests_a_write,
        "wrong count of requests"
      )
      return total_ns / served
    end
  end

  local function limit()
    local server <close> = require("web.children").fixed_server(RESPONSE)
    return meter.child_cpu_ns(server.pid, function()
      return start_load(server.port)()
    end)
  end

  return {
    unit = "CPU ns a request",
    evloop = version(serve_with_evloop),
    luv = version(serve_with_luv),
    cqueues = version(serve_with_cqueues),
    limit = limit,
  }
end
