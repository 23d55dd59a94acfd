-- nginx and Redis for the specs, on loopback and in temporary folders, and programs that use them.
local busted = require "busted"
local certificates = require "spec.support.certificates"
local ev = require "evloop"
local folder = require "spec.support.folder"
local helpers = require "spec.support.helpers"
local net = require "evloop.net"
local process = require "evloop.process"
local sockets = require "spec.support.sockets"

local services = {}

local function exists(path)
  local file <close> = io.open(path)
  return file ~= nil
end

local function is_listening(port)
  local ok, stream = pcall(ev.await, net.connect("127.0.0.1", port))
  return ok and stream:close()
end

-- Gives nothing if the server ends first, as when another program has taken its port.
local function start(command, dir, service)
  command.env, command.stdout, command.stderr = { LD_PRELOAD = false }, "null", "null"
  local child = process.spawn(command):unref()
  local ended, deadline = child:wait(), ev.now() + 60000
  repeat
    assert(ev.now() < deadline, "the server did not start")
    ev.await(ev.sleep(10))
  until ended:state() ~= "pending" or exists(dir / "pid") and is_listening(service.port)
  if ended:state() ~= "pending" then
    ev.await(child:close())
    return nil
  end
  service.dir = dir
  return setmetatable(service, {
    __close = function()
      local _ <close> = dir
      ev.await(child:close())
    end,
  })
end

local function retry(launch, dir)
  for _ = 1, 5 do
    local service = launch(dir)
    if service then
      return service
    end
  end
  local _ <close> = dir
  error("the server did not start: " .. dir:shell "cat log")
end

local NGINX_CONF = [[
daemon off; master_process off; pid pid; error_log log;
events {}
http {
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
  scgi_temp_path t;
  server {
    listen 127.0.0.1:$port;
    listen 127.0.0.1:$secure_port ssl;
    ssl_certificate server.pem; ssl_certificate_key server.key;
    root .; client_max_body_size 0;
    location = /hello { return 200 "hello over $scheme"; }
    location = /moved { return 302 /hello; }
    location = /secured { return 302 https://localhost:$secure_port/hello; }
    location = /twice { return 302 https://localhost:$secure_port/secured; }
    location = /chunked { ssi on; ssi_types *; alias large; }
    location = /gzip { gzip on; gzip_types *; alias large; }
    location /put/ { dav_methods PUT; create_full_put_path on; }
    #locations
  }
}
]]

--- Has `port`, `secure_port`, and `dir`, which it serves and which has ca.pem and the file `large`.
--- `locations` is more configuration for its server.
function services.nginx(locations)
  return retry(function(dir)
    local ports = { port = sockets.free_port(), secure_port = sockets.free_port() }
    dir:put("large", ("0123456789abcdef\r\n"):rep(100000))
    local conf = NGINX_CONF:gsub("%$([%w_]+)", ports)
      :gsub("#locations", { ["#locations"] = locations })
    dir:put("nginx.conf", conf)
    local nginx = os.getenv "EVLOOP_NGINX" or "nginx"
    return start({ nginx, "-p", dir.path, "-e", "log", "-c", "nginx.conf" }, dir, ports)
  end, certificates())
end

-- redis-check-rdb is the server when it is called by that name, and comes without a service.
local START_REDIS = 'cd "$0" && exec -a redis-server redis-check-rdb --bind 127.0.0.1 --port $1 '
  .. '--save "" --unixsocket "$0/socket" --pidfile pid --logfile log'

--- Has `port`, and a Unix socket at `dir / "socket"`.
function services.redis()
  return retry(function(dir)
    local port = sockets.free_port()
    return start({ "bash", "-c", START_REDIS, dir.path, port }, dir, { port = port })
  end, folder())
end

--- Runs a program in a child interpreter, where `install` can do no harm. Gives what it prints.
function services.output_of(mode, source)
  local status, stdout, stderr = helpers.run_lua(source, { mode = mode })
  busted.assert.equal("", stderr)
  busted.assert.equal(0, status)
  return (stdout:gsub("\t", " "))
end

return services
