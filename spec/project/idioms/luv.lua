-- luv's idioms in docs/migrating.md, word for word. `dir` is a folder with the file "note".
local uv = require "luv"

return function(dir)
  local path, data, ms = dir .. "/note", "hello\n", 2
  local seen = {}

  -- Runs the loop until it has nothing left, and compares what the callbacks saw.
  local function expect(text)
    uv.run()
    assert(table.concat(seen, ",") == text, table.concat(seen, ","))
    seen = {}
  end

  local function see(value)
    seen[#seen + 1] = tostring(value)
  end

  do
    local timer, start = uv.new_timer(), uv.now()
    local function fn()
      see(uv.now() - start >= ms)
    end
    timer:start(ms, 0, fn)
    expect "true"
    timer:start(60000, 0, fn)
    assert(uv.run "nowait")
    timer:close()
    expect ""
  end

  do
    local timer = uv.new_timer()
    local function fn()
      see "tick"
      if #seen == 3 then
        timer:close()
      end
    end
    timer:start(ms, ms, fn)
    expect "tick,tick,tick"
  end

  local ip, port = "127.0.0.1", 0
  do
    local tcp, client, backlog = uv.new_tcp(), uv.new_tcp(), 8
    local function fn()
      tcp:accept(client)
      tcp:close()
      client:write(data)
      client:shutdown(function()
        client:close()
      end)
    end
    assert(tcp:bind(ip, port))
    assert(tcp:listen(backlog, fn))
    port = tcp:getsockname().port
  end

  do
    local tcp, received = uv.new_tcp(), ""
    local fn
    local function on_read(err, bytes)
      assert(not err)
      received = received .. (bytes or "")
      if not bytes then
        fn = function(failure)
          see(failure or received)
          tcp:close()
        end
        tcp:write(data, fn)
      end
    end
    function fn(err)
      assert(not err)
      fn = on_read
      tcp:read_start(fn)
    end
    tcp:connect(ip, port, fn)
    expect(data)
  end

  do
    local name = "localhost"
    local function fn(_, addresses)
      see(addresses[1].addr == "127.0.0.1" or addresses[1].addr == "::1")
    end
    uv.getaddrinfo(name, nil, nil, fn)
    expect "true"
  end

  do
    local pipe = uv.pipe()
    local fd = pipe.read
    local poll = uv.new_poll(fd)
    local function fn(_, events)
      see(events)
      poll:close()
    end
    poll:start("r", fn)
    uv.fs_write(pipe.write, data)
    expect "r"
  end

  do
    local fn
    function fn(_, fd)
      local size = 100
      function fn(_, content)
        see(content)
      end
      uv.fs_read(fd, size, 0, fn)
    end
    uv.fs_open(path, "r", 0, fn)
    expect "text"
  end

  do
    local watcher = uv.new_fs_event()
    local function fn(_, name)
      see(name)
      watcher:close()
    end
    watcher:start(dir, {}, fn)
    assert(os.remove(path))
    expect "note"
  end

  do
    local program, child = "false", nil
    local function fn(code)
      see(code)
      child:close()
    end
    child = uv.spawn(program, {}, fn)
    expect "1"
  end

  do
    local signal = uv.new_signal()
    local function fn(name)
      see(name)
      signal:close()
    end
    signal:start("sigterm", fn)
    uv.kill(uv.os_getpid(), "sigterm")
    expect "sigterm"
  end

  local function fn()
    return 42
  end
  local on_result = see
  local work = uv.new_work(fn, on_result)
  work:queue()
  uv.run()
  assert(tonumber(seen[1]) == 42)
end
