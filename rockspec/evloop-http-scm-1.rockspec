rockspec_format = "3.0"
package = "evloop-http"
version = "scm-1"

-- `luarocks make` ignores the URL; `make rock` packs a copy that has the checkout's full path.
source = { url = "git+file://." }

description = {
  summary = "HTTP and WebSocket servers and clients for evloop",
  detailed = "The modules evloop.http and evloop.websocket. They are built on OpenSSL 3 and zlib.",
  license = "MIT",
}

supported_platforms = { "unix" }

-- Lua 5.4.4 is the least. LuaRocks knows only "5.4", so evloop checks when it is built and loaded.
dependencies = { "lua >= 5.4, < 5.6", "evloop == scm", "evloop-tls == scm" }

external_dependencies = {
  OPENSSL = { header = "openssl/evp.h", library = "crypto" },
  ZLIB = { header = "zlib.h", library = "z" },
}

-- The builtin build would install all of lua/. `make rockspec` rewrites the list of Lua modules.
build = {
  type = "command",
  build_command = "$(CC) $(CFLAGS) $(LIBFLAG) -pthread -fvisibility=hidden -o http_core.so"
    .. " -Isrc -I'$(LUA_INCDIR)' -I'$(OPENSSL_INCDIR)' -I'$(ZLIB_INCDIR)' src/http/*.c"
    .. " -L'$(OPENSSL_LIBDIR)' -Wl,-rpath,'$(OPENSSL_LIBDIR)' -lcrypto"
    .. " -L'$(ZLIB_LIBDIR)' -Wl,-rpath,'$(ZLIB_LIBDIR)' -lz",
  install = {
    lib = { ["evloop.http_core"] = "http_core.so" },
    lua = {
      ["evloop.http"] = "lua/evloop/http.lua",
      ["evloop.http.bodies"] = "lua/evloop/http/bodies.lua",
      ["evloop.http.client"] = "lua/evloop/http/client.lua",
      ["evloop.http.client.destinations"] = "lua/evloop/http/client/destinations.lua",
      ["evloop.http.client.pool"] = "lua/evloop/http/client/pool.lua",
      ["evloop.http.client.proxy"] = "lua/evloop/http/client/proxy.lua",
      ["evloop.http.client.redirects"] = "lua/evloop/http/client/redirects.lua",
      ["evloop.http.client.round_trip"] = "lua/evloop/http/client/round_trip.lua",
      ["evloop.http.client.settings"] = "lua/evloop/http/client/settings.lua",
      ["evloop.http.conditions"] = "lua/evloop/http/conditions.lua",
      ["evloop.http.connection"] = "lua/evloop/http/connection.lua",
      ["evloop.http.directory"] = "lua/evloop/http/directory.lua",
      ["evloop.http.exchange"] = "lua/evloop/http/exchange.lua",
      ["evloop.http.files"] = "lua/evloop/http/files.lua",
      ["evloop.http.form"] = "lua/evloop/http/form.lua",
      ["evloop.http.router"] = "lua/evloop/http/router.lua",
      ["evloop.http.server"] = "lua/evloop/http/server.lua",
      ["evloop.http.url"] = "lua/evloop/http/url.lua",
      ["evloop.http.websocket_connection"] = "lua/evloop/http/websocket_connection.lua",
      ["evloop.websocket"] = "lua/evloop/websocket.lua",
    },
  },
  copy_directories = {},
}
