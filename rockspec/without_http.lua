-- The core installs this as evloop/http/init.lua and evloop/websocket/init.lua. Lua looks there
-- only if it finds no evloop/http.lua or evloop/websocket.lua, which the rock evloop-http brings.

if package.config:sub(1, 1) == "\\" then
  error((...) .. " is not available on Windows", 0)
end

error(
  (...)
    .. " needs the rock evloop-http, which is built on evloop-tls, OpenSSL 3 and zlib (Debian's "
    .. "libssl-dev and zlib1g-dev): run `luarocks make` on rockspec/evloop-tls-scm-1.rockspec and "
    .. "rockspec/evloop-http-scm-1.rockspec, or `make install-http`",
  0
)
