-- `socket.select`, for these sockets and for anything else that has `getfd`.

local calls = require "evloop.internal.socket.calls"
local core = require "evloop.core"
local object = require "evloop.internal.socket.object"

core.internal_code()

---The set of the sockets that one call has asked.
local Asked = {}

function Asked:__close()
  for socket in pairs(self) do
    object.stop_polling(socket)
  end
end

---@param value any
---@param way "readable"|"writable"
---@param asked table
---@return boolean|evloop.Promise
local function ask(value, way, asked)
  if type(value) ~= "table" and type(value) ~= "userdata" then
    return false
  end
  local fd = value.getfd and math.tointeger(value:getfd()) or -1
  local socket = object.behind(value, fd)
  ---@cast socket evloop.socket.Connection?
  if fd < 0 and not (socket and socket.opening) then
    return false
  elseif way == "readable" and value ~= socket and value.dirty and value:dirty() then
    return true
  elseif not socket or socket.foreign then
    return core[way](fd)
  end
  asked[socket] = asked[socket] or way == "readable" or nil
  return getmetatable(socket)[way](socket)
end

---The values that are ready. For each of the others, a promise is added to `waits`.
---@param values? table
---@param way "readable"|"writable"
---@param waits evloop.Promise[]
---@param asked table
---@return table
local function gather(values, way, waits, asked)
  local ready = {}
  for _, value in ipairs(values or ready) do
    local answer = not ready[value] and ask(value, way, asked)
    local state = answer and answer ~= true and answer:state()
    if state == "pending" then
      waits[#waits + 1] = answer --[[@as evloop.Promise]]
    elseif answer then
      ready[#ready + 1] = value
      ready[value] = #ready
    end
    if state == "rejected" then
      calls.keep(answer --[[@as evloop.Promise]])
    end
  end
  return ready
end

---Waits for the first promise to settle. Its failure is for a call on that socket to tell.
---@param waits evloop.Promise[]
local function await_first(waits)
  local ok, err = pcall(core.await, core.race(waits))
  if not ok and (type(err) ~= "table" or err.code == "deadlock") then
    error(err, 0)
  end
end

---@param readers? table
---@param writers? table
---@param seconds? number
---@return table readable, table writable, string? err
return function(readers, writers, seconds)
  if readers ~= nil and type(readers) ~= "table" then
    calls.refuse("select", 1, "table expected, got " .. type(readers))
  elseif writers ~= nil and type(writers) ~= "table" then
    calls.refuse("select", 2, "table expected, got " .. type(writers))
  end
  seconds = seconds == nil and -1 or calls.check_number("select", 3, seconds)
  local asked <close> = setmetatable({}, Asked)
  local timer
  while true do
    calls.pause()
    local waits = {}
    local readable, writable =
      gather(readers, "readable", waits, asked), gather(writers, "writable", waits, asked)
    if readable[1] or writable[1] then
      return readable, writable
    elseif timer and timer:state() ~= "pending" then
      return readable, writable, "timeout"
    end
    timer = timer or core.sleep(seconds < 0 and math.huge or seconds * 1000)
    waits[#waits + 1] = timer
    await_first(waits)
  end
end
