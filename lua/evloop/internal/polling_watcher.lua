-- Feeds a watcher on systems that do not tell of changes: a task compares what it finds, again and
-- again. That task keeps neither the loop nor the watcher alive.

local core = require "evloop.core"

core.internal_code()

local await = core.await

local INTERVAL_MS = 250
local RETRY_MS = 5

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
  return status and ("%d %d %d %a"):format(status.inode, status.size, status.mode, status.modified)
end

---Each name's fingerprint, or `nil` if the directory is gone.
---@param path string
---@return table<string, string>?
local function survey_directory(path)
  local names = unless_missing(core.list_directory(path))
  if not names then
    return nil
  end
  local marks = {}
  for _, name in ipairs(names) do
    marks[name] = fingerprint(path .. "/" .. name, false)
  end
  return marks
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
---@param name? string
---@param event? string
---@return boolean
local function is_waiting_for_room(weak, name, event)
  local watcher = weak[1]
  return is_open(weak) and not core.report_change(watcher, name, event)
end

---@param weak evloop.Watcher[]
---@param name? string
---@param event? string
local function report(weak, name, event)
  local delay = RETRY_MS
  while is_waiting_for_room(weak, name, event) do
    await(core.sleep(delay))
    delay = math.min(delay * 2, INTERVAL_MS)
  end
end

---@param weak evloop.Watcher[]
---@param before table<string, string>
---@param now table<string, string>
local function report_differences(weak, before, now)
  for name in pairs(before) do
    if not now[name] then
      report(weak, name, "removed")
    end
  end
  for name, mark in pairs(now) do
    if mark ~= before[name] then
      report(weak, name, before[name] and "changed" or "created")
    end
  end
end

---A look that fails, as for want of a descriptor, is made up for by the next. The directory has
---until the next look to come back, since replacing one takes two steps.
---@param weak evloop.Watcher[]
---@param survey fun(): table<string, string>?
---@param before table<string, string>?
local function poll(weak, survey, before)
  local is_over = false
  while not is_over and is_open(weak) do
    await(core.sleep(INTERVAL_MS))
    local looked, now = pcall(survey)
    if looked then
      report_differences(weak, before or {}, now or {})
      is_over, before = not (before or now), now
    end
  end
  report(weak)
end

---Awaits the first look, so that no later change is missed.
---@param watcher evloop.Watcher
---@param path string
return function(watcher, path)
  local is_directory = await(core.stat_file(path)).type == "directory"
  local look, links = is_directory and survey_directory or survey_file, links_in(path)
  local function survey()
    -- A link may have come back between the first look and the question.
    return look(path) or awaits_link(links) and {} or look(path)
  end
  local weak = setmetatable({ watcher }, { __mode = "v" })
  core.spawn(poll, weak, survey, survey()):unref()
end
