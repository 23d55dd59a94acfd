-- The command that starts nginx with LuaJIT, as one process, from its unpacked packages.

local ev = require "evloop"
local fs = require "evloop.fs"
local net = require "evloop.net"
local shell = require "support.shell"

local CONF = [[
load_module $root/usr/lib/nginx/modules/ndk_http_module.so;
load_module $root/usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off; master_process off; pid pid; error_log stderr crit;
events { worker_connections 8192; }
http {
  access_log off; server_tokens off; default_type text/plain;
  keepalive_requests 1000000000; keepalive_timeout 1h;
  client_max_body_size 8m; client_body_buffer_size 2m;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
  scgi_temp_path t;
  lua_socket_log_errors off;
  lua_package_path "$root/usr/share/lua/5.1/?.lua;$handlers";
  init_by_lua_block { handlers = require "nginx_handlers" }
  init_worker_by_lua_block { io.stdout:write("$port\n") io.stdout:flush() }
  server {
    $listen
    $locations
  }
}
]]

local PLAIN = "listen 127.0.0.1:%d backlog=4096;"
local SECURE = [[listen 127.0.0.1:%d ssl backlog=4096; ssl_protocols TLSv1.3;
    ssl_certificate server.pem; ssl_certificate_key server.key;]]

local function location(prefix, call)
  return ("location %s { content_by_lua_block { handlers.%s } }\n"):format(prefix, call)
end

local function routes()
  local all = {}
  for index = 1, 100 do
    local prefix = ("/api/kind%d/"):format(index)
    all[index] = location(prefix, ("route('kind%d', %d)"):format(index, #prefix + 1))
  end
  return table.concat(all)
end

local LOCATIONS = {
  echo = location("/", "echo()"),
  routes = routes(),
  files = "root .; sendfile on; tcp_nopush on;",
  upload = location("/", "upload()"),
  websocket = location("/", "websocket()"),
  broadcast = location("/", "broadcast()"),
  idle = location("/socket", "websocket()")
    .. location("/collect", "collect()")
    .. location("/", "echo()"),
}

-- nginx cannot be told to take any free port.
local function free_port()
  local listener <close> = net.listen()
  return (select(2, listener:address()))
end

local function library_path(root)
  local pattern = shell.quote(root) .. "/{usr/,}lib/*-linux-*"
  local folders <close> = assert(io.popen("bash -c " .. shell.quote("printf %s: " .. pattern)))
  return folders:read("a"):sub(1, -2)
end

return function(plan, dir)
  local root, port = ev.await(fs.realpath(shell.NGINX_ROOT)), free_port()
  local handlers = ev.await(fs.realpath(package.searchpath("web.nginx_handlers", package.path)))
  local settings = {
    root = root,
    port = port,
    handlers = handlers:gsub("nginx_handlers%.lua$", "?.lua"),
    listen = (plan.secure and SECURE or PLAIN):format(port),
    locations = LOCATIONS[plan.application],
  }
  dir:put("nginx.conf", (CONF:gsub("%$(%a+)", settings)))
  local command = { root .. "/usr/sbin/nginx", "-p", dir.path, "-e", "stderr", "-c", "nginx.conf" }
  command.env = { LD_LIBRARY_PATH = library_path(root), LUA_PATH = false, LUA_CPATH = false }
  return command
end
