-- Finds the files that a directory may serve, and keeps the small ones in memory.
--
-- A trip to the thread pool costs as much as all the rest of a request. So the requests for one
-- name that arrive in one turn of the loop share a look-up. That begins after they have arrived,
-- and so none of them gets a file that was replaced before it was made.

local conditions = require "evloop.http.conditions"
local core = require "evloop.core"
local ev = require "evloop"
local fs = require "evloop.fs"

core.internal_code()

local await = ev.await

local MAX_SMALL_SIZE = 256 << 10
local MAX_CACHE_SIZE = 16 << 20
local ENTRY_OVERHEAD = 1024

-- A write through `mmap` may leave a file's times alone, so content is read again after a while.
local MAX_AGE = 1000

---@class evloop.FoundFile: evloop.Validators
---@field status evloop.FileStatus
---@field size integer
---@field content? string that of a small file
---@field stream? evloop.Stream that of a large one, which the caller closes
---@field type? string its media type, which the caller fills in
---@field first_seen? number when the file was first found to have this status
---@field good_until? number until when an equal status vouches for the content

---@class evloop.Directory
---@field path string
---@field lookups table<string, evloop.Promise> those that have yet to begin, by name
---@field cache table<string, evloop.FoundFile>
---@field cache_size integer
local Directory = {}
Directory.__index = Directory

local MEANS_MISSING =
  { ENOENT = true, ENOTDIR = true, ENAMETOOLONG = true, ELOOP = true, EACCES = true, EPERM = true }

---@param promise evloop.Promise
---@return any result `nil` if there is no such file for this process
local function unless_missing(promise)
  local ok, result = pcall(await, promise)
  if not ok and not MEANS_MISSING[result.code] then
    error(result, 0)
  end
  return ok and result or nil
end

---@param root string
---@param path string like `root`, an absolute path without links
---@return boolean
local function is_public(root, path)
  root = root:gsub("/?$", "/", 1)
  return (path .. "/"):sub(1, #root) == root and not path:find("/.", #root, true)
end

---@param status evloop.FileStatus
---@param size integer
---@return evloop.FoundFile
local function describe(status, size)
  local modified = math.max(0, math.min(math.floor(status.modified), os.time()))
  return {
    status = status,
    size = size,
    etag = ('"%x-%x"'):format(math.floor(status.changed * 1e6), size),
    modified = modified,
    last_modified = conditions.format_date(modified),
  }
end

---@param one evloop.FileStatus
---@param other evloop.FileStatus
---@return boolean
local function is_same(one, other)
  return one.changed == other.changed
    and one.modified == other.modified
    and one.inode == other.inode
    and one.size == other.size
end

---@param name string
---@return string? path without links; `nil` unless it may be served
---@return string root
function Directory:resolve(name)
  local root = unless_missing(fs.realpath(self.path))
  local path = root and unless_missing(fs.realpath(root .. "/" .. name))
  return path and is_public(root, path) and path or nil, root
end

local CLOSES_ITS_STREAM = {
  __close = function(holder)
    if holder.stream then
      holder.stream:abort()
    end
  end,
}

---Opens a regular file, and reads it if it is small.
---@param name string
---@return evloop.FoundFile?
function Directory:open(name)
  local path, root = self:resolve(name)
  local stream = path and unless_missing(fs.open(path))
  local holder <close> = setmetatable({ stream = stream }, CLOSES_ITS_STREAM)
  if not stream then
    return nil
  end
  -- The path may have changed since it was checked. Only Linux tells what was opened in the end.
  local opened = unless_missing(fs.readlink("/proc/self/fd/" .. stream:fd())) or path
  local ok, status = pcall(await, stream:stat())
  if not ok and status.code ~= "EINVAL" then -- which a FIFO gives
    error(status, 0)
  elseif not ok or status.type ~= "file" or not is_public(root, opened) then
    return nil
  end
  local content = status.size <= MAX_SMALL_SIZE and await(stream:read_all()) or nil
  local file = describe(status, content and #content or status.size)
  file.content = content
  if not content then
    file.stream, holder.stream = stream, nil
  end
  return file
end

---@param name string
---@param file evloop.FoundFile
---@param read_at number when the reading of its content had not yet begun
function Directory:remember(name, file, read_at)
  local old = self.cache[name]
  file.first_seen = old and is_same(old.status, file.status) and old.first_seen or ev.now()
  -- Two writes within one tick of the file system's clock leave the same times behind. So they
  -- vouch only for content that was read after that tick. Whole seconds mean a coarse clock.
  local tick = file.status.changed % 1 == 0 and 2000 or 20
  file.good_until = read_at >= file.first_seen + tick and read_at + MAX_AGE or -math.huge
  local cost = #name + file.size + ENTRY_OVERHEAD
  self.cache_size = self.cache_size + (old and file.size - old.size or cost)
  if self.cache_size > MAX_CACHE_SIZE then
    self.cache, self.cache_size = {}, cost
  end
  self.cache[name] = file
end

---@param self evloop.Directory
---@param name string
---@return evloop.FoundFile|"directory"|"large"|nil
local function look_up(self, name)
  await(ev.sleep(0))
  self.lookups[name] = nil
  local path = self.path .. name
  local status = self.cache[name] and core.cached_status(path) or unless_missing(fs.stat(path))
  local cached, now = self.cache[name], ev.now()
  if not status then
    await(fs.stat(self.path)) -- a missing directory is the server's failure, and not the client's
    return nil
  elseif cached and now < cached.good_until and is_same(cached.status, status) then
    return cached
  elseif status.type ~= "file" then
    return status.type == "directory" and self:resolve(name) and "directory" or nil
  elseif status.size > MAX_SMALL_SIZE then
    return "large"
  end
  local file = self:open(name)
  if file and file.stream then
    file.stream:abort()
    return "large"
  elseif file and file.size <= MAX_SMALL_SIZE then
    self:remember(name, file, now)
  end
  return file
end

---@param name string has no empty segment, none that begins with a dot, and no NUL
---@return evloop.FoundFile|"directory"|nil
function Directory:find(name)
  local lookup = self.lookups[name]
  if not lookup then
    lookup = ev.spawn(look_up, self, name):shared()
    self.lookups[name] = lookup
  end
  local found = await(lookup)
  if found == "large" then
    return self:open(name)
  end
  return found
end

---@param path string
---@return evloop.Directory
return function(path)
  return setmetatable({ path = path .. "/", lookups = {}, cache = {}, cache_size = 0 }, Directory)
end
