-- Feeds a watcher on systems that do not tell of changes: a task compares what it finds, again and
-- again. That task keeps neither the loop nor the watcher alive.

local core = require "evloop.core"

core.internal_code()

local await = core.await

local INTERVAL_MS = 250
local LASTING_FAILURES = 4

---The result of a call, or `nil` if its file is not there.
---@param promise evloop.Promise
---@return any
local function unless_missing(promise)
  local found, result = pcall(await, promise)
  if found then
    return result
  elseif result.code ~= "ENOENT" and result.code ~= "ENOTDIR" then
    error(result, 0)
  end
end

---@param path string
---@param follow boolean
---@return string?
local function fingerprint(path, follow)
  local status = unless_missing(core.stat_file(path, { follow = follow }))
  if status and status.type == "directory" then -- a change to its entries is none to itself
    return ("directory %d %d"):format(status.inode, status.mode)
  end
  return status and ("%d %d %d %a"):format(status.inode, status.size, status.mode, status.modified)
end

---Adds each name's fingerprint to `marks`, and returns that, or `nil` if the directory is gone. One
---further down that may not be read counts as empty.
---@param path string
---@param recursive? boolean
---@param prefix string
---@param marks table<string, string>
---@return table<string, string>?
local function survey_directory(path, recursive, prefix, marks)
  local names = unless_missing(core.list_directory(path))
  for _, name in ipairs(names or {}) do
    local entry = path .. "/" .. name
    local mark = fingerprint(entry, false)
    marks[prefix .. name] = mark
    if recursive and mark and mark:find "^directory" then
      local ok, err = pcall(survey_directory, entry, true, prefix .. name .. "/", marks)
      if
        not ok and (err --[[@as table]]).code ~= "EACCES"
      then
        error(err, 0)
      end
    end
  end
  return names and marks
end

---@param path string
---@return table<string, string>?
local function survey_file(path)
  local directory, name = path:match "^(.-)([^/]*)$"
  local mark = fingerprint(path, true)
  return (mark or fingerprint(directory .. ".", true)) and { [name] = mark }
end

---The leading parts of a path that are links.
---@param path string
---@return string[]
local function links_in(path)
  local links = {}
  for stop in path:gmatch "[^/]+()" do
    local part = path:sub(1, stop - 1)
    local status = unless_missing(core.stat_file(part, { follow = false }))
    links[#links + 1] = status and status.type == "link" and part or nil
  end
  return links
end

---Whether one of the links is missing from its directory, and so may be about to be made again.
---@param links string[]
---@return boolean
local function awaits_link(links)
  for _, link in ipairs(links) do
    if not fingerprint(link, false) then
      return fingerprint(link:match "^(.-)[^/]*$" .. ".", true) ~= nil
    end
  end
  return false
end

---@param weak evloop.Watcher[]
---@return boolean
local function is_open(weak)
  local watcher = weak[1]
  return watcher ~= nil and core.watcher_is_open(watcher)
end

---@param weak evloop.Watcher[]
---@param name string
---@param event string
local function report(weak, name, event)
  local watcher = weak[1]
  if watcher then
    core.report_change(watcher, name, event)
  end
end

---@param weak evloop.Watcher[]
---@param err any
local function report_failure(weak, err)
  local watcher = weak[1]
  if watcher then
    core.report_watch_error(watcher, err.code or "ENOMEM")
  end
end

---A directory is removed after its entries, and created before them.
---@param weak evloop.Watcher[]
---@param before table<string, string>
---@param now table<string, string>
local function report_differences(weak, before, now)
  local removed, different = {}, {}
  for name in pairs(before) do
    removed[#removed + 1] = not now[name] and name or nil
  end
  for name, mark in pairs(now) do
    different[#different + 1] = mark ~= before[name] and name or nil
  end
  table.sort(removed)
  table.sort(different)
  for i = #removed, 1, -1 do
    report(weak, removed[i], "removed")
  end
  for _, name in ipairs(different) do
    report(weak, name, before[name] and "changed" or "created")
  end
end

---A look that fails, as for want of a descriptor, is made up for by the next; only a lasting
---failure is reported. The directory has until the next look to come back, since replacing one
---takes two steps.
---@param weak evloop.Watcher[]
---@param survey fun(): table<string, string>?
---@param before table<string, string>?
local function poll(weak, survey, before)
  local is_over, failures = false, 0
  while not is_over and is_open(weak) do
    await(core.sleep(INTERVAL_MS))
    local looked, now = pcall(survey)
    failures = looked and 0 or failures + 1
    if looked then
      report_differences(weak, before or {}, now or {})
      is_over, before = not (before or now), now
    elseif failures == LASTING_FAILURES then
      report_failure(weak, now)
    end
  end
  report(weak, "", "end")
end

---Awaits the first look, so that no later change is missed.
---@param watcher evloop.Watcher
---@param path string
---@param recursive? boolean
return function(watcher, path, recursive)
  local is_directory = await(core.stat_file(path)).type == "directory"
  local links = links_in(path)
  local function look()
    if is_directory then
      return survey_directory(path, recursive, "", {})
    end
    return survey_file(path)
  end
  local function survey()
    -- A link may have come back between the first look and the question.
    return look() or awaits_link(links) and {} or look()
  end
  local weak = setmetatable({ watcher }, { __mode = "v" })
  core.spawn(poll, weak, survey, survey()):unref()
end
