-- Clients and a server in one loop. On each connection the server echoes one message and closes.

local meter = require "support.meter"

local HOST, CLIENTS, ROUNDS, MESSAGE = "127.0.0.1", 32, 500, "hello"

local workload = { unit = "ns a connection" }

local echoed = 0

local function count(answer)
  assert(answer == MESSAGE, "wrong answer")
  echoed = echoed + 1
end

local function measure(run)
  local cost = meter.elapsed_ns(CLIENTS * ROUNDS, run)
  assert(echoed == CLIENTS * ROUNDS, "some connections failed")
  return cost
end

function workload.evloop()
  local ev, net = require "evloop", require "evloop.net"
  local await = ev.await

  local function client(host, port)
    for _ = 1, ROUNDS do
      local stream <close> = await(net.connect(host, port))
      stream:write(MESSAGE)
      count(await(stream:read_all()))
    end
  end

  return measure(function()
    ev.run(function()
      local listener <close> = net.listen { host = HOST }
      listener:serve(function(stream)
        stream:write(await(stream:read()))
      end)
      await(ev.group(function(g)
        for _ = 1, CLIENTS do
          g:spawn(client, listener:address())
        end
      end))
    end)
  end)
end

function workload.luv()
  local uv = require "luv"
  local listener = uv.new_tcp()

  local function accept()
    local stream = uv.new_tcp()
    listener:accept(stream)
    stream:nodelay(true)
    stream:read_start(function(_, bytes)
      assert(stream:try_write(bytes))
      stream:close()
    end)
  end

  local function client(port, rounds)
    local stream, answer = uv.new_tcp(), ""
    stream:nodelay(true)
    stream:connect(HOST, port, function()
      assert(stream:try_write(MESSAGE))
      stream:read_start(function(_, bytes)
        if bytes then
          answer = answer .. bytes
          return
        end
        stream:close()
        count(answer)
        if rounds > 1 then
          client(port, rounds - 1)
        end
      end)
    end)
  end

  return measure(function()
    assert(listener:bind(HOST, 0))
    listener:listen(1024, accept)
    listener:unref()
    for _ = 1, CLIENTS do
      client(listener:getsockname().port, ROUNDS)
    end
    uv.run()
  end)
end

return workload
