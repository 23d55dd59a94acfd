-- lua misuse.lua EMPTY_FOLDER SEED CALLS: calls every public function and method with whatever is
-- at hand, from tasks, main code and finalisers. What the calls return is used in later ones. Each
-- must return, or raise an error that speaks of the caller's mistake.

local sys = require "sys"

local FOLDER, SEED, CALLS = arg[1], tonumber(arg[2]), tonumber(arg[3])

-- No value at hand leads out of this folder, and the terminal is its own.
sys.chdir(FOLDER)
sys.setenv("TMPDIR", FOLDER)
sys.dup2(select(2, sys.terminal()), 0)

local core = require "evloop.core"

local LOOPBACK = "127.0.0.1"

-- Whatever the arguments, it only ever talks to its own listener, to its own UDP socket on the same
-- port, or to its own HTTP server, and only while they are open. The only name that it looks up is
-- localhost.
local listener, udp_twin, own_port, http_listener

local function open_own_port()
  repeat
    listener = core.listen(LOOPBACK, 0)
    own_port = select(2, listener:address())
    local bound
    bound, udp_twin = pcall(core.udp, LOOPBACK, own_port)
  until bound
end

local function is_own(host, port)
  local open = pcall(listener.address, listener) and pcall(udp_twin.address, udp_twin)
  return open and host == LOOPBACK and port == own_port
end

local function is_own_server(host, port)
  local open, _, http_port = pcall(listener.address, http_listener)
  return is_own(host, port) or open and host == LOOPBACK and port == http_port
end

local function is_loopback(host)
  return host == LOOPBACK
end

-- With no port, the host is a path in this folder.
local function fence(holder, name, host_position, allows)
  local real = holder[name]
  holder[name] = function(...)
    local host, port = select(host_position, ...)
    if type(host) == "string" and port ~= nil and not allows(host, port) then
      error(core.error("EACCES", "fenced off"))
    end
    return real(...)
  end
end

local bare_methods = getmetatable(core.bare_socket "inet").__index

fence(core, "connect", 1, is_own_server)
fence(core, "udp_set_peer", 2, is_own)
fence(core, "udp_try_send", 3, is_own)
fence(core, "address_names", 1, is_loopback)
fence(bare_methods, "bind", 2, is_loopback)
fence(bare_methods, "connect", 2, is_own)
fence(bare_methods, "send", 3, is_own)
fence(core, "socket_option", 2, function(name)
  return not name:find "membership"
end)

-- Its standard output and error may be sockets that are not its own.
for _, name in ipairs { "adopt_socket", "from_fd" } do
  local real = core[name]
  core[name] = function(fd)
    return real((fd == 1 or fd == 2) and 0 or fd)
  end
end

local reverse = core.reverse
function core.reverse(address)
  local is_ip = select(2, pcall(core.is_ip, address)) == true
  return reverse(is_ip and LOOPBACK or address)
end

local resolve_name = core.resolve_name
function core.resolve_name(name)
  return resolve_name(type(name) == "string" and "localhost" or name)
end

-- A socket that listens before it is bound would do so on every interface.
local listen = bare_methods.listen
function bare_methods.listen(bare, ...)
  if select(2, bare:address()) == 0 then
    bare:bind(LOOPBACK, 0)
  end
  return listen(bare, ...)
end

local getenv = os.getenv
function os.getenv(name) -- luacheck: ignore 122
  return not name:lower():find "_proxy$" and getenv(name) or nil
end

local debug = require "evloop.debug"
local ev = require "evloop"
local face = require "spec.stress.scenarios.public_face"
local socket = require "evloop.socket"
local ssl = require "evloop.internal.socket.ssl"
local has_tls, tls = pcall(require, "evloop.tls")
local has_http, http = pcall(require, "evloop.http")

local await = ev.await

math.randomseed(SEED)

local function pick(list)
  return list[math.random(#list)]
end

-- What to call

local functions = {}

local function sorted_names(t, kind)
  local names = {}
  for name, value in next, t do
    names[#names + 1] = type(name) == "string" and type(value) == kind and name or nil
  end
  table.sort(names)
  return names
end

local function add_module(prefix, module)
  for _, name in ipairs(sorted_names(module, "function")) do
    functions[#functions + 1] = { prefix .. "." .. name, module[name] }
  end
  for _, name in ipairs(sorted_names(module, "table")) do
    add_module(prefix .. "." .. name, module[name])
  end
end

-- The modules that stand in for LuaSocket's and LuaSec's show in `package.preload`.
socket.install()
local modules = { "socket.unix", table.unpack(face.modules) }
for _, name in ipairs(sorted_names(package.preload, "function")) do
  modules[#modules + 1] = name:find "^ssl" and name or nil
end

for _, name in ipairs(modules) do
  local found, module = pcall(require, name)
  assert(found or not (has_tls and has_http), module)
  add_module(name, found and module or {})
end

-- No program gets an object of these classes. Every other class needs a specimen in each round.
local INTERNAL = {
  ["evloop.Directory"] = true,
  ["evloop.HttpConnection"] = true,
  ["evloop.HttpServerConnection"] = true,
  ["evloop.HttpServerState"] = true,
  ["evloop.JobTracker"] = true,
}

local methods_by_metatable = {}

local function methods_of(object)
  local metatable = require("debug").getmetatable(object)
  if not methods_by_metatable[metatable] then
    local methods, index = {}, rawget(metatable, "__index")
    local function add(name, method)
      methods[#methods + 1] = { ("%s:%s"):format(metatable.__name or object.kind, name), method }
    end
    for _, name in ipairs(sorted_names(metatable, "function")) do
      local _ = name:find "^__" and add(name, metatable[name])
    end
    for _, name in ipairs(sorted_names(type(index) == "table" and index or {}, "function")) do
      local _ = name ~= "new" and not name:find "^__" and add(name, index[name])
    end
    methods_by_metatable[metatable] = methods
  end
  return methods_by_metatable[metatable]
end

-- What to call it with

local cyclic = {}
cyclic[1], cyclic.self = cyclic, cyclic
local closed_file = assert(io.open("closed", "w"))
closed_file:close()

-- These follow the ports of the round.
local OWN_PORT, OWN_ADDRESS, OWN_URL, OWN_WS_URL = {}, {}, {}, {}
local OWN_GET, OWN_UPLOAD = { stream = true }, { method = "put", headers = { name = { 1, "a" } } }
local current = {}
local IDENTITY = "identity.pem"

-- stylua: ignore
local VALUES = {
  true, false, 0, 1, 2, -1, 0.5, 1e308, -1e308, 0 / 0, math.huge, math.maxinteger, math.mininteger,
  1 << 31, OWN_PORT, "", "name", "a\0b", "\n", "w", "USR2", LOOPBACK, ("long"):rep(20000),
  {}, { 1, 2 }, { n = -1 }, { n = 3 }, cyclic, { "true" },
  { "cat", stdin = "pipe", stdout = "pipe" },
  { limit = 0 }, { port = -1 }, OWN_ADDRESS, { path = "socket" }, { thread = false },
  { server = true }, { verify = false }, { server = true, certificate = IDENTITY },
  { server = true, certificates = { name = { certificate = IDENTITY } } }, { ciphers = "name" },
  { server = true, certificates = cyclic }, { host = "name", crl_file = IDENTITY },
  { alpn = { 1 } }, { backlog = 1, keepalive = 1 }, { path = "socket", permissions = 0 },
  "*", "*a", "*l", "t", "send", "inet6", "error", "linger", "keepalive", "recv-buffer-size",
  { on = true, timeout = 0 }, { getfd = 1 }, { mode = "client", verify = "none" },
  { mode = "server", certificate = IDENTITY }, { mode = "client", certificates = true },
  OWN_URL, OWN_WS_URL, OWN_GET, OWN_UPLOAD, "http://", "binary", "\xff", 1000, "a=%&a=+", ".",
  { headers = cyclic }, { headers = { name = "\n" } }, { max_body = 0 }, { origins = { "*" } },
  { tls = { certificate = IDENTITY } }, { protocols = { "name" } }, { timeouts = { head = 1 } },
  { ["GET /:name/*"] = math.abs }, { ["GET /"] = true }, { url = "http://", query = cyclic },
  setmetatable({}, { __await = function() return 1 end }),
  setmetatable({}, { __index = function() error("no field", 0) end }),
  function() end, function(...) return ... end, function() error("raised", 0) end,
  function() await(ev.sleep(1)) end, math.abs, coroutine.create(function() end), closed_file,
  assert(io.open("open", "w+")),
}

local objects, specimens

local function add_objects(...)
  table.move({ ... }, 1, select("#", ...), #objects + 1, objects)
end

--- Adds an object that stands for these annotated classes, and returns it.
local function specimen(object, ...)
  for _, class in ipairs { ... } do
    specimens["evloop." .. class] = object
  end
  add_objects(object)
  return object
end

local function stream_pair()
  return await(require("evloop.net").connect(LOOPBACK, own_port)), await(listener:accept())
end

local function stock_sockets()
  local server, datagrams = assert(socket.bind(LOOPBACK, 0)), socket.udp()
  local client = assert(socket.connect(LOOPBACK, own_port))
  local peer = await(listener:accept())
  peer:write "a line\nand more"
  assert(datagrams:setpeername(LOOPBACK, own_port))
  specimen(client, "socket.Tcp", "socket.Connection", "socket.Object")
  specimen(datagrams, "socket.Udp")
  add_objects(server, peer, socket.tcp(), socket.udp())
end

local function stock_secure_streams()
  local as_server = { server = true, certificate = IDENTITY }
  local client, server = stream_pair()
  await(ev.await_all { tls.wrap(client, { verify = false }), tls.wrap(server, as_server) })
  server:write "a line\nand more"
  local unanswered, silent = stream_pair()
  add_objects(client, server, unanswered, silent, tls.wrap(unanswered, { verify = false }))
  local plain = assert(socket.connect(LOOPBACK, own_port))
  local secure = assert(ssl.wrap(plain, { mode = "client", verify = "none" }))
  local greeted = tls.wrap(await(listener:accept()), as_server)
  assert(secure:dohandshake())
  specimen(secure, "socket.Secure")
  specimen(secure:getpeercertificate(), "socket.Certificate")
  specimen(require("ssl.https").tcp()(), "socket.HttpsConnection")
  add_objects(await(greeted))
end

local function any_value()
  local roll = math.random(10)
  local value = roll <= 2 and pick(objects)
    or roll == 3 and { pick(objects), pick(objects) }
    or pick(VALUES)
  return current[value] or value
end

-- Its server replies with whatever is at hand too, except to the calls here.
local function stock_http()
  local websocket = require "evloop.websocket"
  local server = http.serve({}, function(request)
    add_objects(specimen(request, "HttpRequest").body)
    if request.headers.upgrade then
      return websocket.accept(request, function(ws)
        add_objects(ws)
        ws:send "a message"
        await(ev.sleep(20))
      end)
    elseif request.path ~= "/stock" then
      return math.random(4) > 1 and 200 or any_value(),
        math.random(2) > 1 and {} or any_value(),
        any_value()
    end
    return 200,
      {},
      function(out)
        add_objects(out)
        out:write "a line\nand more"
        await(ev.sleep(20))
      end
  end)
  http_listener = server.state.listener
  local place = ("://%s:%d/"):format(server:address())
  local url = "http" .. place
  current[OWN_URL], current[OWN_WS_URL], OWN_GET.url, OWN_UPLOAD.url = url, "ws" .. place, url, url
  OWN_UPLOAD.body = any_value()
  local client = http.client()
  local reply = await(client:request { url = url .. "stock", body = "a line\n", stream = true })
  specimen(server, "HttpServer")
  specimen(client, "HttpClient")
  specimen(await(websocket.connect("ws" .. place)), "WebSocket")
  add_objects(reply.body)
end

local function stock_objects()
  local net, sync, worker = require "evloop.net", require "evloop.sync", require "evloop.worker"
  open_own_port()
  OWN_ADDRESS.port, current[OWN_PORT] = own_port, own_port
  local fs, loop = require "evloop.fs", worker.current()
  objects, specimens = {}, {}
  specimen(listener, "Listener")
  specimen(await(fs.open("file", "w")), "Stream")
  specimen(fs.watch ".", "Watcher")
  specimen(require("evloop.process").spawn { "cat", stdin = "pipe", stdout = "pipe" }, "Process")
  specimen(require("evloop.signal").watch "USR2", "SignalWatch")
  specimen(require("evloop.terminal").raw(), "RawMode")
  specimen(net.udp(), "Udp")
  specimen(sync.channel(1), "Channel")
  specimen(await(specimen(sync.mutex(), "Semaphore"):acquire()), "Permit")
  specimen(await(specimen(sync.pool { size = 1, create = ev.now }, "Pool"):acquire()), "Lease")
  specimen(ev.context(), "Context")
  specimen(ev.promise(), "Promise")
  specimen(worker.pool(1), "Worker", "WorkerPool", "ThreadWorker")
  specimen(loop, "RunLoop")
  specimen(loop:create_worker { thread = false }, "LocalWorker")
  specimen(worker.job(math.random), "Job")
  add_objects(ev.sleep(5), worker.channel(1), stream_pair())
  stock_sockets()
  if has_tls then
    stock_secure_streams()
  end
  if has_http then
    stock_http()
  end
  ev.group(function(g)
    specimen(g, "Group")
    await(ev.sleep(20))
  end)
end

local function keep(...)
  for index = 1, math.min(select("#", ...), 3) do
    local value = select(index, ...)
    local metatable = type(value) ~= "string" and getmetatable(value)
    if metatable and (metatable.__name or metatable.release) and not io.type(value) then
      objects[#objects + 1] = value
    end
  end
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

local in_main_call = false

-- It ends whatever main code is waiting for, and itself last, as `run` would wait for it too.
local function watch_over()
  local alarm = ev.sleep(3)
  ev.spawn(function()
    await(alarm)
    if in_main_call then
      core.set_kept(false)
      for _, handle in ipairs(debug.handles()) do
        local _ = handle.promise and handle.promise:cancel()
      end
      core.abort_handles()
    end
  end)
  return alarm
end

-- Chance might pass a call over, so each also has its turn: { name, function[, class] }.
local turns

local function list_turns()
  turns = table.move(functions, 1, #functions, 1, {})
  for _, class in ipairs(sorted_names(face.classes, "table")) do
    local object = specimens[class]
    assert(object or INTERNAL[class] or not (has_tls and has_http), "no specimen of " .. class)
    local methods, known = object and methods_of(object) or {}, {}
    for _, method in ipairs(methods) do
      known[method[2]] = true
    end
    for _, name in ipairs(object and face.classes[class] or {}) do
      local method = name:find "^__" and getmetatable(object)[name] or object[name]
      assert(type(method) == "function", ("the specimen of %s lacks %s"):format(class, name))
      methods[#methods + 1] = not known[method] and { class .. ":" .. name, method } or nil
    end
    for _, method in ipairs(methods) do
      turns[#turns + 1] = { method[1], method[2], class }
    end
  end
end

local function judge_failure(err)
  judge("a task", false, err)
end

local function call_one()
  local arguments, target = { any_value(), any_value(), any_value(), any_value() }, pick(functions)
  if #turns > 0 and math.random(2) == 1 then
    target = table.remove(turns, math.random(#turns))
    arguments[1] = specimens[target[3]] or arguments[1]
  elseif math.random(3) > 1 then
    local object = pick(objects)
    target = pick(methods_of(object))
    arguments[1] = math.random(8) > 1 and object or arguments[1]
  end
  local count = math.random(target[3] and 1 or 0, 4)
  judge(target[1], pcall(target[2], table.unpack(arguments, 1, count)))
  -- Some calls take away what the test itself needs.
  ev.on_error(judge_failure)
  if target[2] == debug.reset and in_main_call then
    watch_over()
  end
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

if has_tls then
  -- stylua: ignore
  local made = await(require("evloop.process").run {
    "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
    "-subj", "/CN=localhost", "-keyout", IDENTITY, "-out", IDENTITY,
  })
  assert(made.code == 0, made.stderr)
end

ev.on_error(judge_failure)
for _ = 1, CALLS // 100 do
  stock_objects()
  if not turns then
    list_turns()
  end
  for _ = 1, 100 do
    pick(WAYS)()
  end
  collectgarbage()
  ev.event_loop_stop()
  debug.reset { all = true }
  listener:close()
end
assert(#turns == 0, "too few calls for each to have its turn")

for name, err in pairs(unclear) do
  print(name, err)
end
print "done"
