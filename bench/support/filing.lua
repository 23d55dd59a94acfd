-- Makes the workloads that read or replace whole files. Each task has a file of its own, in a
-- temporary folder, and goes over it again and again.

local meter = require "support.meter"

local function evloop_library()
  local ev, fs = require "evloop", require "evloop.fs"
  local library = { run = ev.run, spawn = ev.spawn }

  function library.read(path)
    return ev.await(fs.read_file(path))
  end

  function library.write(path, content)
    ev.await(fs.write_file(path, content))
  end

  return library
end

local function luv_library()
  local uv, tasks = require "luv", require "support.luv_tasks"
  local library = { run = tasks.run, spawn = tasks.detach }

  local callbacks = setmetatable({}, {
    __index = function(self, co)
      self[co] = function(err, value)
        assert(not err, err)
        assert(coroutine.resume(co, value))
      end
      return self[co]
    end,
  })

  local running, wait = coroutine.running, coroutine.yield

  function library.read(path)
    local resume = callbacks[running()]
    local fd = wait(uv.fs_open(path, "r", 0, resume))
    local size = wait(uv.fs_fstat(fd, resume)).size
    local content = wait(uv.fs_read(fd, size, 0, resume))
    wait(uv.fs_close(fd, resume))
    return content
  end

  -- As in fs.write_file, the mode is kept, and the content is on disk before it replaces the old.
  function library.write(path, content)
    local resume, temporary = callbacks[running()], path .. ".new"
    local mode = wait(uv.fs_stat(path, resume)).mode
    local fd = wait(uv.fs_open(temporary, "wx", mode, resume))
    assert(wait(uv.fs_write(fd, content, 0, resume)) == #content, "short write")
    wait(uv.fs_fsync(fd, resume))
    wait(uv.fs_close(fd, resume))
    wait(uv.fs_rename(temporary, path, resume))
  end

  return library
end

local function make_files(count, content)
  local mktemp <close> = assert(io.popen "mktemp -d")
  local folder, paths = mktemp:read "l", {}
  for index = 1, count do
    paths[index] = folder .. "/" .. index
    assert(assert(io.open(paths[index], "wb")):write(content)):close()
  end
  return setmetatable(paths, {
    __close = function()
      for _, path in ipairs(paths) do
        os.remove(path)
      end
      os.remove(folder)
    end,
  })
end

---`plan` has `writes` (or else it reads), `bytes` a file, `tasks`, `rounds` a task, and `unit`.
return function(plan)
  local function measure(library)
    local content, finished = ("x"):rep(plan.bytes), 0
    local paths <close> = make_files(plan.tasks, plan.writes and "" or content)

    local function work(path)
      for _ = 1, plan.rounds do
        if plan.writes then
          library.write(path, content)
        else
          assert(#library.read(path) == #content, "wrong size")
        end
      end
      finished = finished + 1
    end

    local cost = meter.elapsed_ns(plan.tasks * plan.rounds, function()
      library.run(function()
        for _, path in ipairs(paths) do
          library.spawn(work, path)
        end
      end)
    end)
    assert(finished == plan.tasks, "some tasks never ended")
    assert(library.run(library.read, paths[1]) == content, "wrong content")
    return cost / ({ ns = 1, ["µs"] = 1000 })[plan.unit]
  end

  return {
    unit = plan.unit .. " a file",
    evloop = function()
      return measure(evloop_library())
    end,
    luv = function()
      return measure(luv_library())
    end,
  }
end
