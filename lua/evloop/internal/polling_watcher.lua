-- fs.watch for systems that do not tell of changes: a task compares what it finds, again and again.

local core = require "evloop.core"

core.own_code()

local await = core.await

local INTERVAL_MS = 250

---@class evloop.PollingWatcher: evloop.Watcher
---@field changes evloop.Channel
---@field task evloop.Promise
local PollingWatcher = {}
PollingWatcher.__index = PollingWatcher

---@param path string
---@return string?
local function fingerprint(path)
  local found, status = pcall(await, core.stat_file(path))
  if not found and status.code == "cancelled" then
    error(status)
  end
  return found and ("%d %d %d %a"):format(status.inode, status.size, status.mode, status.modified)
    or nil
end

---Returns each name's fingerprint, or nothing if the directory is gone.
---@param path string
---@param is_directory boolean
---@return table<string, string>?
local function survey(path, is_directory)
  if not is_directory then
    return { [path:match "[^/]*$"] = fingerprint(path) }
  end
  local found, names = pcall(await, core.list_directory(path))
  if not found then
    return nil
  end
  local prints = {}
  for _, name in ipairs(names) do
    prints[name] = fingerprint(path .. "/" .. name)
  end
  return prints
end

---@param changes evloop.Channel
---@param path string
---@param is_directory boolean
---@param before table<string, string>?
local function poll(changes, path, is_directory, before)
  local _ <close> = changes
  while before do
    await(core.sleep(INTERVAL_MS))
    local now = survey(path, is_directory)
    for name in pairs(before) do
      if not (now and now[name]) then
        changes:send { name = name, event = "removed" }
      end
    end
    for name, print in pairs(now or {}) do
      if print ~= before[name] then
        changes:send { name = name, event = before[name] and "changed" or "created" }
      end
    end
    before = now
  end
end

---@return evloop.Promise
function PollingWatcher:receive()
  return self.changes:receive()
end

function PollingWatcher:close()
  self.task:cancel()
end

PollingWatcher.__close = PollingWatcher.close

---@return evloop.Watcher
function PollingWatcher:unref()
  self.task:unref()
  return self
end

---Awaits the first look, so that no later change is missed.
---@param path string
---@return evloop.Watcher
return function(path)
  local is_directory = await(core.stat_file(path)).type == "directory"
  local changes = core.channel()
  local task = core.spawn(poll, changes, path, is_directory, survey(path, is_directory))
  return setmetatable({ changes = changes, task = task }, PollingWatcher)
end
