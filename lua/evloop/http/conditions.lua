-- Conditional requests and ranges, by RFC 9110, sections 13 and 14.

require("evloop.core").internal_code()

---@class evloop.Validators
---@field etag string a strong one, with its quotes
---@field modified integer seconds since the epoch
---@field last_modified string that time as a header has it

local conditions = {}

-- The names of `os.date` depend on the locale.
local DAYS = "SunMonTueWedThuFriSat"
local MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"

---@param time integer seconds since the epoch
---@return string
function conditions.format_date(time)
  local date = os.date("!*t", time) --[[@as osdate]]
  local day = DAYS:sub(date.wday * 3 - 2, date.wday * 3)
  local month = MONTHS:sub(date.month * 3 - 2, date.month * 3)
  local format = "%s, %02d %s %04d %02d:%02d:%02d GMT"
  return format:format(day, date.day, month, date.year, date.hour, date.min, date.sec)
end

---Reads the usual format and both obsolete ones. `os.time` would use the local time zone.
---@param text? string
---@return integer? time
local function parse_date(text)
  if not text then
    return nil
  end
  local day, name, year, clock = text:match "^%a+, (%d%d)[ -](%u%l%l)[ -](%d%d%d?%d?) (%S+) GMT$"
  if not day then
    name, day, clock, year = text:match "^%a+ (%u%l%l) +(%d%d?) (%S+) (%d%d%d%d)$"
  end
  local place = name and MONTHS:find(name, 1, true)
  local hour, minute, second = (clock or ""):match "^(%d%d):(%d%d):(%d%d)$"
  if not (place and hour) then
    return nil
  end
  year = year + (#year > 2 and 0 or year < "70" and 2000 or 1900)
  -- Years that begin in March have their leap day last.
  local month = (place // 3 + 10) % 12
  year = year - month // 10
  local days = year * 365 + year // 4 - year // 100 + year // 400 + (month * 153 + 2) // 5 + day
  return ((days - 719469) * 24 + hour) * 3600 + minute * 60 + second
end

---@param list string the value of If-Match or If-None-Match
---@param etag string
---@param weak_counts boolean
---@return boolean
local function has_tag(list, etag, weak_counts)
  for weak, tag in list:gmatch '(W?/?)("[^"]*")' do
    if tag == etag and (weak_counts or weak == "") then
      return true
    end
  end
  return list == "*"
end

---The status that a GET or HEAD gets in place of the content, if there is one.
---@param headers table<string, string>
---@param current evloop.Validators
---@return 304|412|nil
function conditions.check(headers, current)
  local match, none_match = headers["if-match"], headers["if-none-match"]
  local time = not match and parse_date(headers["if-unmodified-since"])
  if match and not has_tag(match, current.etag, false) or time and current.modified > time then
    return 412
  elseif none_match then
    return has_tag(none_match, current.etag, true) and 304 or nil
  end
  local since = parse_date(headers["if-modified-since"])
  return since and current.modified <= since and 304 or nil
end

---The offsets of the first and last bytes that a GET asks for. The first is past the last if none
---of them exists. There is nothing if the whole is to be sent, as it is for several ranges.
---@param headers table<string, string>
---@param current evloop.Validators
---@param size integer
---@return number? first
---@return number? last
function conditions.range(headers, current, size)
  local from, to = headers.range:lower():match "^bytes=%s*(%d*)%-(%d*)$"
  local first, last, condition = tonumber(from), tonumber(to), headers["if-range"]
  if condition and condition ~= current.etag and condition ~= current.last_modified then
    return nil
  elseif first and first <= (last or first) then
    return first, math.min(last or size, size - 1)
  elseif last and not first and size > 0 then
    return math.max(size - last, 0), size - 1
  end
  return nil
end

return conditions
