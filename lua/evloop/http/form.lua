-- Query strings and forms: application/x-www-form-urlencoded.

local http_core = require "evloop.http_core"
local options = require "evloop.internal.options"

require("evloop.core").internal_code()

local escape, unescape = http_core.escape, http_core.unescape

---@alias evloop.FormValue string|number|boolean

local form = {}

local IS_VALUE = { string = true, number = true, boolean = true }

---@param value any
---@return evloop.FormValue[]? values `nil` unless it is a value or a list of them
local function values_of(value)
  if type(value) ~= "table" then
    return IS_VALUE[type(value)] and { value } or nil
  end
  local count = 0
  for _ in pairs(value) do
    count = count + 1
    if not IS_VALUE[type(value[count])] then
      return nil
    end
  end
  return value
end

---Gives the fields in the order of their names. A list repeats its name.
---@param fields table<string, evloop.FormValue|evloop.FormValue[]>
---@return string
function form.encode_form(fields)
  options.check_type("encode_form", 1, fields, "table")
  local names, parts = {}, {}
  for name in pairs(fields) do
    options.refuse("encode_form", type(name) ~= "string", "a field's name must be a string")
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local values = values_of(fields[name])
    if not values then
      local problem = "field '%s' must be a string, a number, a boolean or a list of them"
      options.refuse("encode_form", true, problem:format(name))
    end
    ---@cast values -nil
    for _, value in ipairs(values) do
      parts[#parts + 1] = escape(name) .. "=" .. escape(tostring(value))
    end
  end
  return table.concat(parts, "&")
end

---A name that is repeated gives a list, and one without `=` gives `""`.
---@param text string
---@return table<string, string|string[]>
function form.decode_form(text)
  options.check_type("decode_form", 1, text, "string")
  local fields = {}
  for field in text:gmatch "[^&]+" do
    local name, value = field:match "^([^=]*)=?(.*)"
    name, value = unescape(name, true), unescape(value, true)
    local earlier = fields[name]
    if not earlier then
      fields[name] = value
    elseif type(earlier) == "string" then
      fields[name] = { earlier, value }
    else
      earlier[#earlier + 1] = value
    end
  end
  return fields
end

return form
