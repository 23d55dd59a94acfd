-- Makes the workloads that pass 1 GiB on to a socket. The far ends are other processes, so the CPU
-- time is only that of the one in the middle.

local meter = require "support.meter"

local HOST, MEBIBYTES = "127.0.0.1", 1024
local TOTAL = MEBIBYTES << 20

-- The file is sent again and again, so that it need not fill the disk.
local FILE_MEBIBYTES = 128
local ROUNDS = MEBIBYTES // FILE_MEBIBYTES

local READ_SIZE, HIGH_WATER = 256 << 10, 1 << 20

local SINK = "dd bs=1M status=none </dev/tcp/%s/%d | wc -c"
local SENDER = "dd if=/dev/zero bs=1M count=" .. MEBIBYTES .. " status=none >/dev/tcp/%s/%d"

local function start(command, port)
  return assert(io.popen(("bash -c '%s'"):format(command:format(HOST, port))))
end

local function make_file()
  local path, mebibyte = os.tmpname(), ("x"):rep(1 << 20)
  local file <close> = assert(io.open(path, "wb"))
  for _ = 1, FILE_MEBIBYTES do
    assert(file:write(mebibyte))
  end
  return path
end

local function with_evloop(path)
  local ev, fs, net = require "evloop", require "evloop.fs", require "evloop.net"
  local await = ev.await
  local library = {}

  function library.accept(command)
    local listener <close> = net.listen { host = HOST }
    local child = start(command, select(2, listener:address()))
    return await(listener:accept()), child
  end

  function library.pipe(source, destination)
    ev.run(function()
      for _ = 1, source and 1 or ROUNDS do
        local from <close> = source or await(fs.open(path))
        await(from:pipe_to(destination))
      end
      await(destination:close())
    end)
  end

  return library
end

local function with_luv(path)
  local uv = require "luv"
  local library = {}

  function library.accept(command)
    local listener, stream = uv.new_tcp(), uv.new_tcp()
    assert(listener:bind(HOST, 0))
    listener:listen(1, function()
      listener:accept(stream)
      listener:close()
    end)
    local child = start(command, listener:getsockname().port)
    uv.run()
    stream:nodelay(true)
    return stream, child
  end

  local function finish(destination)
    destination:shutdown(function()
      destination:close()
    end)
  end

  local function pipe_file(destination)
    local fd, sent = assert(uv.fs_open(path, "r", 0)), 0
    local on_read
    local function read(err)
      assert(not err, err)
      if sent == TOTAL then
        uv.fs_close(fd)
        return finish(destination)
      end
      uv.fs_read(fd, READ_SIZE, sent % (FILE_MEBIBYTES << 20), on_read)
    end
    function on_read(err, bytes)
      assert(not err, err)
      sent = sent + #bytes
      destination:write(bytes, read)
    end
    read()
  end

  local function pipe_socket(source, destination)
    local paused, on_read = false, nil
    local function on_written(err)
      assert(not err, err)
      if paused and destination:get_write_queue_size() == 0 then
        paused = false
        source:read_start(on_read)
      end
    end
    function on_read(err, bytes)
      assert(not err, err)
      if not bytes then
        source:close()
        return finish(destination)
      end
      local sent = destination:try_write(bytes) or 0
      if sent < #bytes then
        destination:write(sent == 0 and bytes or bytes:sub(sent + 1), on_written)
        paused = destination:get_write_queue_size() > HIGH_WATER
        if paused then
          source:read_stop()
        end
      end
    end
    source:read_start(on_read)
  end

  function library.pipe(source, destination)
    if source then
      pipe_socket(source, destination)
    else
      pipe_file(destination)
    end
    uv.run()
  end

  return library
end

---`plan.from_file` says whether the source is a file, or else a socket.
return function(plan)
  local function measure(make_library)
    local path = plan.from_file and make_file()
    local library = make_library(path)
    local destination, sink = library.accept(SINK)
    local source, sender
    if not path then
      source, sender = library.accept(SENDER)
    end
    local cost = meter.cpu_ns(MEBIBYTES, function()
      library.pipe(source, destination)
    end)
    if path then
      os.remove(path)
    else
      assert(sender:close())
    end
    assert(sink:read "n" == TOTAL, "wrong count of bytes")
    assert(sink:close())
    return cost / 1000
  end

  return {
    unit = "µs a MiB",
    evloop = function()
      return measure(with_evloop)
    end,
    luv = function()
      return measure(with_luv)
    end,
  }
end
