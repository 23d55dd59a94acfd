-- Fetches URLs side by side: lua fetch.lua LIMIT URL...
-- Prints the status and the size of each, in the order given. It needs LuaSocket, and evloop-tls
-- for https.
local ev = require "evloop"

require("evloop.socket").install()
local http = require "socket.http"

local limit = math.tointeger(tonumber(arg[1] or ""))
if not limit or limit < 1 then
  io.stderr:write("usage: fetch.lua LIMIT URL...\n")
  os.exit(2)
end

local status = 0

local function fetch(url)
  local body, code = nil, "not an http or https URL"
  if url:find "^https?://" then
    body, code = http.request(url)
  end
  if not body then
    status = 1
    return ("%s: %s"):format(url, code)
  end
  return ("%s: %d, %d bytes"):format(url, code, #body)
end

for _, line in ipairs(ev.await(ev.map({ table.unpack(arg, 2) }, fetch, { limit = limit }))) do
  print(line)
end
os.exit(status)
