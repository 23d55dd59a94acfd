local core = require "evloop.core"
local options = require "evloop.internal.options"
local start_polling = require "evloop.internal.polling_watcher"

core.internal_code()

---@class evloop.FileStatus
---@field type "file"|"directory"|"link"|"socket"|"fifo"|"device"
---@field size integer
---@field modified number seconds since the epoch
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

---Files, without blocking the loop. All but `watch` return a promise.
---@class evloop.fs
local fs = {}

---The whole of a file. The default limit is 1 GiB.
---@type fun(path: string, limit?: integer): evloop.Promise
fs.read_file = core.read_file

---Replaces a file as one step: a reader finds the old content or the new, never a part. What
---cannot be replaced faithfully, such as a mounted file or `/dev/stdout`, is written in place.
---@type fun(path: string, content: string): evloop.Promise
fs.write_file = core.write_file

---An `evloop.Stream` that reads, writes, appends, or (`"x"`) writes a file that must not exist yet.
---@type fun(path: string, mode?: "r"|"w"|"a"|"x"): evloop.Promise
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

---Removes a file, or an empty directory.
---@type fun(path: string): evloop.Promise
fs.remove = core.remove_file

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
