-- Files, processes and signals.

local ev = require "evloop"
local folder = require "spec.support.folder"
local fs = require "evloop.fs"
local process = require "evloop.process"
local repeated = require("support.operating").repeated
local signal = require "evloop.signal"
local terminal = require "evloop.terminal"

local await = ev.await

local LINE, KIB = ("x"):rep(39) .. "\n", ("x"):rep(1024)
local dir = folder()
local small, large = dir / "small", dir / "large"
dir:put("small", KIB)

-- Folders and files of each size are made once, outside the best of the runs.
local made = {}

local function once(name, count, make)
  local path = dir / (name .. count)
  if not made[path] then
    made[path] = true
    make(path)
  end
  return path
end

local function file_of(count, piece)
  return once(#piece .. "-", count, function(path)
    await(fs.write_file(path, piece:rep(count)))
  end)
end

local function folder_of(count)
  return once("folder", count, function(path)
    await(fs.mkdir(path))
    for number = 1, count do
      assert(io.open(path .. "/" .. number, "w")):close()
    end
  end)
end

local function signals(count)
  local watch <close> = signal.watch "USR1"
  local sender <close> =
    process.spawn { "sh", "-c", "while read -r _; do kill -USR1 $PPID; done", stdin = "pipe" }
  for _ = 1, count do
    sender.stdin:write "\n"
    await(watch:receive())
  end
end

-- In a child, whose standard input is a new pseudo-terminal.
local function raw_modes(count)
  local source = ("for _ = 1, %d do require('evloop.terminal').raw():close() end"):format(count)
  local command = { "sh", "-c", 'exec "$EVLOOP_LUA" -e "$0" </dev/ptmx', source }
  assert(await(process.run(command)).code == 0)
end

-- stylua: ignore
return {
  close = function() local _ <close> = dir end,
  { "fs.stat", 1e3, repeated(function() await(fs.stat(small)) end) },
  { "fs.read_file, small", 1e3, repeated(function() await(fs.read_file(small)) end) },
  { "fs.read_file, a KiB", 4e3, function(count) await(fs.read_file(file_of(count, KIB))) end },
  { "fs.write_file, small", 20, repeated(function() await(fs.write_file(small, KIB)) end) },
  { "fs.open, a line read", 1e5, function(count)
    local file <close> = await(fs.open(file_of(count, LINE)))
    for _ in file:lines() do end -- luacheck: ignore 542
  end },
  { "fs.open, a line written", 2e4, function(count)
    local file <close> = await(fs.open(large, "w"))
    for _ = 1, count do await(file:write(LINE)) end
  end },
  { "fs.list, a name", 2e3, function(count) await(fs.list(folder_of(count))) end },
  { "fs.walk, an entry", 2e3, function(count)
    for _ in fs.walk(folder_of(count)) do end -- luacheck: ignore 542
  end },
  { "fs.write_file, appending", 20, repeated(function()
    await(fs.write_file(large, LINE, { append = true }))
  end) },
  { "file:seek", 1e4, function(count)
    local file <close> = await(fs.open(small))
    for offset = 1, count do await(file:seek("set", offset)) end
  end },
  { "file:sync", 20, function(count)
    local file <close> = await(fs.open(large, "w"))
    for _ = 1, count do await(file:sync()) end
  end },
  { "file:stat", 1e3, function(count)
    local file <close> = await(fs.open(small))
    for _ = 1, count do await(file:stat()) end
  end },
  { "fs.copy, a KiB", 1e3, function(count) await(fs.copy(file_of(count, KIB), dir / "copy")) end },
  { "fs.copy, small", 100, repeated(function() await(fs.copy(small, dir / "copy")) end) },
  { "fs.chmod", 1e3, repeated(function() await(fs.chmod(small, 420)) end) },
  { "fs.realpath", 1e3, repeated(function() await(fs.realpath(small)) end) },
  { "fs.symlink, readlink, remove", 200, repeated(function()
    await(fs.symlink("small", dir / "link"))
    await(fs.readlink(dir / "link"))
    await(fs.remove(dir / "link"))
  end) },
  { "fs.temp_dir, recursive remove", 100, repeated(function()
    local path = await(fs.temp_dir())
    await(fs.mkdir(path .. "/a/b", { parents = true }))
    await(fs.remove(path, { recursive = true }))
  end) },
  { "fs.mkdir, rename, remove", 200, repeated(function()
    await(fs.mkdir(dir / "old"))
    await(fs.rename(dir / "old", dir / "new"))
    await(fs.remove(dir / "new"))
  end) },
  { "fs.watch, a change", 200, function(count)
    local watcher <close> = fs.watch(dir.path)
    local file <close> = assert(io.open(small, "a"))
    for _ = 1, count do
      file:write("x"):flush()
      await(watcher:receive())
    end
  end },
  { "fs.watch, a debounced change", 100, function(count)
    local path = folder_of(count)
    local watcher <close> = fs.watch(path, { debounce = 1 })
    for name = 1, count do assert(io.open(path .. "/" .. name, "w")):close() end
    for _ = 1, count do await(watcher:receive()) end
  end },
  { "fs.watch, a new directory", 200, function(count)
    local watcher <close> = fs.watch(dir.path, { recursive = true })
    for _ = 1, count do
      await(fs.mkdir(dir / "new"))
      repeat until await(watcher:receive()).event == "created"
      await(fs.remove(dir / "new"))
    end
  end },
  { "process.run", 20, repeated(function() await(process.run { "true" }) end) },
  { "process.run, a pipeline of two", 20, repeated(function()
    local first <close> = process.spawn { "echo", stdout = "pipe" }
    await(process.run { "cat", stdin = first.stdout })
  end) },
  { "process.spawn, detached", 20, repeated(function()
    await(process.spawn { "true", detach = true }:wait())
  end) },
  { "signal.watch, two names", 1e3, repeated(function()
    signal.watch { "USR1", "USR2" }:close()
  end) },
  { "signal, from a child", 200, signals },
  { "terminal.is_terminal", 1e4, repeated(function() terminal.is_terminal(io.stdout) end) },
  { "terminal.size", 1e4, repeated(function() terminal.size() end) },
  { "terminal.raw, close", 2e3, raw_modes },
}
