-- cqueues' idioms in docs/migrating.md, word for word. `dir` is a folder with the file "note" and
-- the certificates of spec.support.certificates.
local condition = require "cqueues.condition"
local cqueues = require "cqueues"
local dns = require "cqueues.dns"
local errno = require "cqueues.errno"
local notify = require "cqueues.notify"
local promise = require "cqueues.promise"
local signal = require "cqueues.signal"
local socket = require "cqueues.socket"
local thread = require "cqueues.thread"

local function tasks(cq)
  local seconds, start = 0.002, cqueues.monotime()
  cqueues.sleep(seconds)
  assert(cqueues.monotime() - start >= seconds)

  local function fn()
    return 42
  end
  assert(promise.new(fn):get() == 42)

  local cond = condition.new()
  cq:wrap(function()
    cond:signal()
  end)
  assert(cond:wait())

  local a, b = condition.new(), condition.new()
  cq:wrap(b.signal, b)
  assert(cqueues.poll(a, b) == b)
end

local function server_context(dir)
  local function text_of(name)
    local file <close> = assert(io.open(dir .. "/" .. name))
    return file:read "a"
  end
  local context = require("openssl.ssl.context").new("TLS", true)
  context:setCertificate(require("openssl.x509").new(text_of "server.pem"))
  context:setPrivateKey(require("openssl.pkey").new(text_of "server.key"))
  return context
end

local function sockets(cq, dir)
  local host, port = "127.0.0.1", 0
  local server = socket.listen(host, port)
  assert(server:listen())
  port = select(3, server:localname())
  local function converse(sock)
    local context = server_context(dir)
    assert(sock:starttls(context))
    assert(sock:read "*l" == "line")
    local n = 2
    assert(sock:read(n) == "ab")
    assert(sock:read(-4096) == "c")
    sock:write "done\n"
    sock:close()
    return true
  end
  cq:wrap(function()
    for sock in server:clients() do
      if converse(sock) then
        break
      end
    end
  end)

  local sock, data = socket.connect(host, port), "line\nabc"
  assert(sock:starttls())
  assert(sock:write(data))
  assert(sock:flush())
  assert(sock:read "*l" == "done")
  sock:close()

  sock = socket.connect(host, port)
  assert(sock:connect())
  local seconds = 0.002
  sock:settimeout(seconds)
  assert(select(2, sock:read "*l") == errno.ETIMEDOUT)
  sock:close()
  server:close()

  local near, far = socket.pair()
  local fd = near:pollfd()
  far:write "\n"
  assert(cqueues.poll({ pollfd = fd, events = "r" }).pollfd == fd)
  near:close()

  -- Only /etc/hosts is asked.
  local settings = { lookup = { "file" }, nameserver = { "127.0.0.1" } }
  dns.setpool(require("cqueues.dns.resolvers").new(settings))
  local name = "localhost"
  assert(dns.query(name):grep { section = "answer" }():addr() == "127.0.0.1")
end

local function system(dir)
  local watcher = notify.opendir(dir)
  local name = "note"
  watcher:add(name)
  assert(io.open(dir .. "/note", "a")):write("more"):close()
  assert(select(2, watcher:get()) == name)

  local number = signal.SIGTERM
  signal.block(number)
  local listener = signal.listen(number)
  signal.raise(number)
  assert(listener:wait() == number)

  local function fn(pipe)
    pipe:write "42\n"
  end
  local started, pipe = thread.start(fn)
  assert(pipe:read "*l" == "42")
  assert(started:join())
end

return function(dir)
  local cq, steps = cqueues.new(), 0
  local function fn()
    steps = steps + 1
  end
  cq:wrap(fn)
  assert(steps == 0)
  assert(cq:step(0))
  assert(steps == 1)

  local failure
  cq:wrap(error, "failed", 0)
  for err in cq:errors() do
    failure = err
  end
  assert(failure == "failed")

  cq:wrap(function()
    tasks(cq)
    sockets(cq, dir)
    system(dir)
    steps = "all"
  end)
  assert(cq:loop())
  assert(steps == "all")
end
