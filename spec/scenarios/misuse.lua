-- lua misuse.lua SEED CALLS, in an empty folder: calls every public function and method with whatever
-- is at hand, from tasks, main code and finalisers. What the calls return is used in later ones.
-- Each must return, or raise an error that speaks of the caller's mistake.

local core = require "evloop.core"

local SEED, CALLS = tonumber(arg[1]), tonumber(arg[2])
local LOOPBACK = "127.0.0.1"

-- Whatever the arguments, it only ever talks to its own listener.
local listener = core.listen(LOOPBACK, 0)
local own_port = select(2, listener:address())

local function fence(name, host_position)
  local real = core[name]
  core[name] = function(...)
    local host, port = select(host_position, ...)
    if type(host) == "string" and port ~= nil and (host ~= LOOPBACK or port ~= own_port) then
      error(core.error("EACCES", "fenced off"))
    end
    return real(...)
  end
end

fence("connect", 1)
fence("udp_set_peer", 2)
fence("udp_try_send", 3)

local resolve_name = core.resolve_name
function core.resolve_name(name)
  return resolve_name(type(name) == "string" and "localhost" or name)
end

local debug = require "evloop.debug"
local ev = require "evloop"

local await = ev.await

math.randomseed(SEED)

local function pick(list)
  return list[math.random(#list)]
end

-- What to call

local MODULES = { "coroutine", "debug", "fs", "net", "process", "signal", "sync", "worker", "tls" }

-- These would change the test itself.
local SPARED = { install = true, on_error = true, reset = true, print_handles = true }

local functions = {}

local function sorted_names(t)
  local names = {}
  for name, value in next, t do
    names[#names + 1] = type(name) == "string" and type(value) == "function" and name or nil
  end
  table.sort(names)
  return names
end

local function add_module(prefix, module)
  for _, name in ipairs(sorted_names(module)) do
    functions[#functions + 1] = not SPARED[name] and { prefix .. name, module[name] } or nil
  end
end

add_module("ev.", ev)
for _, name in ipairs(MODULES) do
  local found, module = pcall(require, "evloop." .. name)
  add_module(name .. ".", found and module or {})
end

local PRIVATE =
  { begin_next = true, end_round = true, enqueue = true, new = true, unfinished = true }

local methods_by_metatable = {}

local function methods_of(object)
  local metatable = getmetatable(object)
  if not methods_by_metatable[metatable] then
    local methods = {}
    for _, source in ipairs { metatable, rawget(metatable, "__index") } do
      for _, name in ipairs(type(source) == "table" and sorted_names(source) or {}) do
        local title = ("%s:%s"):format(metatable.__name, name)
        methods[#methods + 1] = not PRIVATE[name] and { title, source[name] } or nil
      end
    end
    methods_by_metatable[metatable] = methods
  end
  return methods_by_metatable[metatable]
end

-- What to call it with

local cyclic = {}
cyclic[1], cyclic.self = cyclic, cyclic
local closed_file = io.tmpfile()
closed_file:close()

-- stylua: ignore
local VALUES = {
  true, false, 0, 1, 2, -1, 0.5, 1e308, -1e308, 0 / 0, math.huge, math.maxinteger, math.mininteger,
  1 << 31, own_port, "", "name", "a\0b", "\n", "w", "USR2", LOOPBACK, ("long"):rep(20000),
  {}, { 1, 2 }, { n = -1 }, { n = 3 }, cyclic, { "true" }, { "cat", stdin = "pipe", stdout = "pipe" },
  { limit = 0 }, { port = -1 }, { port = own_port }, { path = "socket" }, { thread = false },
  { server = true }, { verify = false },
  setmetatable({}, { __await = function() return 1 end }),
  setmetatable({}, { __index = function() error("no field", 0) end }),
  function() end, function(...) return ... end, function() error("raised", 0) end,
  function() await(ev.sleep(1)) end, math.abs, coroutine.create(function() end), closed_file,
  io.tmpfile(),
}

local objects

local function stock_objects()
  local net, sync, worker = require "evloop.net", require "evloop.sync", require "evloop.worker"
  listener = core.listen(LOOPBACK, 0)
  own_port = select(2, listener:address())
  local mutex = sync.mutex()
  objects = {
    listener,
    await(net.connect(LOOPBACK, own_port)),
    await(listener:accept()),
    await(require("evloop.fs").open("file", "w")),
    require("evloop.fs").watch ".",
    require("evloop.process").spawn { "cat", stdin = "pipe", stdout = "pipe" },
    require("evloop.signal").watch "USR2",
    net.udp(),
    sync.channel(1),
    mutex,
    await(mutex:acquire()),
    ev.promise(),
    ev.sleep(5),
    worker.channel(1),
    worker.pool(1),
    worker.current(),
    worker.job(math.random),
  }
  ev.group(function(g)
    objects[#objects + 1] = g
    await(ev.sleep(20))
  end)
end

local function keep(...)
  for index = 1, math.min(select("#", ...), 3) do
    local value = select(index, ...)
    local metatable = type(value) ~= "string" and getmetatable(value)
    if metatable and metatable.__name and not io.type(value) then
      objects[#objects + 1] = value
    end
  end
end

local function any_value()
  local roll = math.random(10)
  return roll <= 2 and pick(objects)
    or roll == 3 and { pick(objects), pick(objects) }
    or pick(VALUES)
end

-- The calls

local unclear = {}

local function judge(name, ok, ...)
  local err = ...
  if ok then
    keep(...)
  elseif type(err) == "string" and err:find "evloop/[%w_/]+%.lua:%d+: attempt to" then
    unclear[name] = err
  end
end

local function call_one()
  local arguments, target = { any_value(), any_value(), any_value(), any_value() }, pick(functions)
  if math.random(3) > 1 then
    local object = pick(objects)
    target = pick(methods_of(object))
    arguments[1] = math.random(8) > 1 and object or arguments[1]
  end
  judge(target[1], pcall(target[2], table.unpack(arguments, 1, math.random(0, 4))))
end

local in_main_call = false

-- It ends whatever main code is waiting for, and itself last, as `run` would wait for it too.
local function watch_over()
  local alarm = ev.sleep(3)
  ev.spawn(function()
    await(alarm)
    for _, handle in ipairs(in_main_call and debug.handles() or {}) do
      local _ = handle.promise and handle.promise:cancel()
    end
    local _ = in_main_call and core.abort_handles()
  end)
  return alarm
end

local function call_from_main()
  local alarm = watch_over()
  in_main_call = true
  call_one()
  in_main_call = false
  alarm:cancel()
end

local FINALISED = { __gc = call_one }

local WAYS = {
  call_from_main,
  function()
    ev.spawn(call_one)
  end,
  function()
    setmetatable({}, FINALISED)
  end,
}

ev.on_error(function() end)
for _ = 1, CALLS // 100 do
  stock_objects()
  for _ = 1, 100 do
    pick(WAYS)()
  end
  collectgarbage()
  ev.event_loop_stop()
  debug.reset()
  listener:close()
end

for name, err in pairs(unclear) do
  print(name, err)
end
print "done"
