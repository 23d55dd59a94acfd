-- A client's connections between requests. The core closes one that has been idle for too long, or
-- whose peer has closed, so the pool needs no task and may list streams that are closed. It also
-- lists those whose streamed body is still being read: they become idle when that ends.

local http_core = require "evloop.http_core"

require("evloop.core").internal_code()

local reuse, set_idle = http_core.reuse, http_core.set_idle

-- Bounds the descriptors that a crawl over many hosts leaves open.
local MAX_SIZE = 256

---@class evloop.HttpPool
---@field lists table<string, evloop.HttpConnection[]> by their destination's key, newest last
---@field bodies table<evloop.HttpConnection, evloop.Stream> the last that each has streamed; weak
---@field size integer how many connections and lists there are
---@field serial integer
---@field closed? boolean

local WEAK = { __mode = "kv" }

local pool = {}

---@return evloop.HttpPool
function pool.new()
  return { lists = {}, bodies = setmetatable({}, WEAK), size = 0, serial = 0 }
end

---Closes a connection now, or at the end of the body that it streams.
---@param self evloop.HttpPool
---@param connection evloop.HttpConnection
local function drop(self, connection)
  local taken, in_use = reuse(connection.stream)
  local body = self.bodies[connection]
  if taken then
    set_idle(connection.stream, 0)
  elseif in_use and body then
    http_core.set_idle_after(body, 0)
  end
end

---Keeps only connections that are newer than `serial`.
---@param self evloop.HttpPool
---@param serial integer
local function drop_until(self, serial)
  self.size = 0
  for key, list in pairs(self.lists) do
    local kept = {}
    for _, connection in ipairs(list) do
      if connection.serial > serial then
        kept[#kept + 1] = connection
      else
        drop(self, connection)
      end
    end
    self.lists[key] = kept[1] and kept
    self.size = self.size + (kept[1] and #kept + 1 or 0)
  end
end

---@param self evloop.HttpPool
local function drop_oldest(self)
  local serials = {}
  for _, list in pairs(self.lists) do
    for _, connection in ipairs(list) do
      serials[#serials + 1] = connection.serial
    end
  end
  table.sort(serials)
  drop_until(self, serials[#serials // 4 + 1])
end

---@param self evloop.HttpPool
---@param key string
---@param connection evloop.HttpConnection
function pool.put(self, key, connection)
  local list = self.lists[key]
  if not list then
    list = {}
    self.lists[key], self.size = list, self.size + 1
  end
  local serial, size = self.serial + 1, self.size + 1
  self.serial, self.size, connection.serial = serial, size, serial
  list[#list + 1] = connection
  if size > MAX_SIZE then
    drop_oldest(self)
  end
end

---The newest idle connection that is still open.
---@param self evloop.HttpPool
---@param key string
---@param careful boolean asks the system even about one that was in use a moment ago
---@return evloop.HttpConnection?
function pool.take(self, key, careful)
  local list = self.lists[key]
  for index = list and #list or 0, 1, -1 do
    local connection = list[index]
    local taken, in_use = reuse(connection.stream, careful)
    if not in_use then
      if list[index + 1] then
        table.remove(list, index)
      else
        list[index] = nil
      end
      self.size = self.size - 1
      if taken then
        return connection
      end
    end
  end
end

---@param self evloop.HttpPool
function pool.close(self)
  self.closed = true
  drop_until(self, self.serial)
end

return pool
