-- For the host failing_allocator: whatever a memory error cuts short, each operation that has been
-- started ends when it is awaited again.
local ev = require "evloop"
local fs = require "evloop.fs"
local net = require "evloop.net"
local process = require "evloop.process"

local FLOOD = ("x"):rep(1 << 20)
local path = "/tmp/evloop-scarce-memory-" .. os.time() .. "-" .. math.random(1 << 30)
local promises, count = {}, 0
for index = 1, 16 do
  promises[index] = false -- so that listing one takes no memory
end

local function note(promise)
  count = count + 1
  promises[count] = promise
  return promise
end

local function finish(promise)
  local ok, err = pcall(ev.await, note(promise))
  assert(ok or err.code, err)
end

ev.on_error(function() end)
local ok, err = pcall(function()
  local listener <close> = net.listen { path = path }
  local client = ev.await(note(net.connect { path = path }))
  local server = ev.await(note(listener:accept()))
  client:write "line\n"
  finish(server:read_line())
  local write, flush = client:write(FLOOD), client:flush()
  server:abort()
  finish(ev.await_all_settled { note(write), note(flush), note(client:read()) })
  finish(client:close())
  listener:close()
  finish(net.connect { path = path })
  finish(fs.stat "/")
  finish(fs.read_file(path .. "/missing"))
  finish(process.spawn({ "true" }):wait())
end)

for index = 1, count do
  local promise = promises[index]
  pcall(ev.await, ev.timeout(ev.await_all_settled { promise }, 5000))
  assert(promise:state() ~= "pending", "promise " .. index .. " is still pending")
end
assert(ok, err)
