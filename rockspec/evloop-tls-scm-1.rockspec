rockspec_format = "3.0"
package = "evloop-tls"
version = "scm-1"

-- `luarocks make` ignores the URL; `make rock` packs a copy that has the checkout's full path.
source = { url = "git+file://." }

description = {
  summary = "TLS for evloop's streams",
  detailed = "The C module that evloop.tls needs. It is built on OpenSSL 3.",
  license = "MIT",
}

supported_platforms = { "unix" }

-- Lua 5.4.4 is the least. LuaRocks knows only "5.4", so evloop checks when it is built and loaded.
dependencies = { "lua >= 5.4, < 5.6", "evloop == scm" }

external_dependencies = { OPENSSL = { header = "openssl/ssl.h", library = "ssl" } }

-- The builtin build would also install all of lua/, which belongs to the other rock.
build = {
  type = "command",
  build_command = "$(CC) $(CFLAGS) $(LIBFLAG) -pthread -o tls_core.so"
    .. " -Isrc -I'$(LUA_INCDIR)' -I'$(OPENSSL_INCDIR)' src/tls/*.c"
    .. " -L'$(OPENSSL_LIBDIR)' -Wl,-rpath,'$(OPENSSL_LIBDIR)' -lssl -lcrypto",
  install = { lib = { ["evloop.tls_core"] = "tls_core.so" } },
  copy_directories = {},
}
