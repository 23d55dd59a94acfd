local core = require "evloop.core"
local options = require "evloop.internal.options"
local start_polling = require "evloop.internal.polling_watcher"

core.internal_code()

---@alias evloop.FileType "file"|"directory"|"link"|"socket"|"fifo"|"device"
---@alias evloop.FileMode "r"|"w"|"a"|"x"|"r+"|"w+"|"a+"

---@class evloop.OpenOptions
---@field permissions? integer exactly these, such as `tonumber("600", 8)`

---@class evloop.WriteOptions: evloop.OpenOptions
---@field append? boolean adds to the file, in place

---@class evloop.FileStatus
---@field type evloop.FileType
---@field size integer
---@field modified number seconds since the epoch
---@field changed number when its content or status last changed, which no program can set
---@field mode integer the permission bits
---@field inode integer

---@class evloop.Change
---@field name string relative to the directory
---@field event "created"|"changed"|"removed"|"overflow" after an overflow, changes were missed

---Changes to a file, or to the entries of a directory. It can be closed with `<close>`.
---@class evloop.Watcher
---A promise of the next `evloop.Change`, or of `nil` once the directory is gone.
---@field receive fun(self: evloop.Watcher): evloop.Promise
---@field close fun(self: evloop.Watcher)
---Stops the watcher from keeping the loop alive, and returns it.
---@field unref fun(self: evloop.Watcher): evloop.Watcher

---Files, without blocking the loop. All but `walk` and `watch` return a promise.
---@class evloop.fs
local fs = {}

---The whole of a file. The default limit is 1 GiB.
---@type fun(path: string, limit?: integer): evloop.Promise
fs.read_file = core.read_file

---Replaces a file as one step: a reader finds the old content or the new, never a part. What
---cannot be replaced faithfully, such as a mounted file or `/dev/stdout`, is written in place.
---@type fun(path: string, content: string, options?: evloop.WriteOptions): evloop.Promise
fs.write_file = core.write_file

---An `evloop.Stream` that reads, writes, appends, or (`"x"`) writes a file that must not exist yet.
---With a `+` it both reads and writes, as with `io.open`.
---@type fun(path: string, mode?: evloop.FileMode, options?: evloop.OpenOptions): evloop.Promise
fs.open = core.open_file

---An `evloop.FileStatus`. Links are followed unless `follow` is `false`.
---@type fun(path: string, options?: { follow?: boolean }): evloop.Promise
fs.stat = core.stat_file

---The sorted names in a directory.
---@type fun(path: string): evloop.Promise
fs.list = core.list_directory

---Makes a directory. With `parents`, it makes those above too, and may exist already.
---@type fun(path: string, options?: { parents?: boolean }): evloop.Promise
fs.mkdir = core.make_directory

---@type fun(from: string, to: string): evloop.Promise
fs.rename = core.rename_file

---Removes a file or an empty directory, or with `recursive` a whole tree. It follows no link.
---@type fun(path: string, options?: { recursive?: boolean }): evloop.Promise
fs.remove = core.remove_file

---Copies a file's content and permissions, over `to` if that exists.
---@type fun(from: string, to: string): evloop.Promise
fs.copy = core.copy_file

---Sets the permission bits, such as `tonumber("755", 8)`.
---@type fun(path: string, permissions: integer): evloop.Promise
fs.chmod = core.chmod_file

---Makes a symbolic link at `path`.
---@type fun(target: string, path: string): evloop.Promise
fs.symlink = core.make_link

---The target of a symbolic link.
---@type fun(path: string): evloop.Promise
fs.readlink = core.read_link

---The absolute path, without links, `.` or `..`.
---@type fun(path: string): evloop.Promise
fs.realpath = core.real_path

---The path of a new, empty directory that only this user can enter. The caller removes it.
---@type fun(): evloop.Promise
fs.temp_dir = core.temp_dir

---An iterator of the path and type of all that is under a directory. It follows no link. For a
---directory that it cannot read, it calls `on_error` or else raises, and can go on afterwards.
---@param path string
---@param settings? { on_error?: fun(err: evloop.Error) }
---@return fun(): string?, evloop.FileType?
function fs.walk(path, settings)
  options.check_type("walk", 1, path, "string")
  if settings ~= nil then
    options.check("walk", settings, { on_error = "function" })
  end
  local on_error = settings and settings.on_error or error
  local step = options.pass_on("walk", core.walk_step, path)
  local batch, taken, failure = {}, 0, nil

  -- The next step runs on the pool while the caller goes through this one's entries.
  local function advance()
    local awaited = step
    local entries, err, stack = core.await(awaited)
    if step == awaited then -- or another task that shares the iterator has been here first
      step = stack and core.walk_step(path, stack)
      batch, taken, failure = entries, 0, err
    end
  end

  return function()
    while not batch[taken + 1] do
      if failure then
        local err = failure
        failure = nil
        on_error(err)
      elseif step then
        advance()
      else
        return nil
      end
    end
    taken = taken + 2
    return batch[taken - 1], batch[taken]
  end
end

local CLOSES_ITS_ITEM = {
  __close = function(holder)
    local _ <close> = holder[1]
  end,
}

---@class evloop.WatchOptions
---@field recursive? boolean watch all directories below too, those to come included
---@field debounce? number hold changes until there has been none for so many milliseconds

---Watches a file, or the entries of a directory. Raises an error object if it cannot. It may await,
---and once it has returned no change is missed.
---@param path string
---@param settings? evloop.WatchOptions
---@return evloop.Watcher
function fs.watch(path, settings)
  local watcher, path_to_poll = options.pass_on("watch", core.watch_path, path, settings)
  local unfinished <close> = setmetatable({ watcher }, CLOSES_ITS_ITEM)
  while core.watcher_is_starting(watcher) do
    core.await(core.sleep(0))
  end
  if path_to_poll then
    start_polling(watcher, path_to_poll, settings and settings.recursive)
  end
  unfinished[1] = nil
  return watcher
end

return fs
