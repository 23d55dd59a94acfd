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

dependencies = { "lua >= 5.4, < 5.6", "evloop == scm" }

external_dependencies = { OPENSSL = { header = "openssl/ssl.h", library = "ssl" } }

build = {
  type = "builtin",
  modules = {
    ["evloop.tls_core"] = {
      incdirs = { "src", "$(OPENSSL_INCDIR)" },
      libdirs = { "$(OPENSSL_LIBDIR)" },
      libraries = { "ssl", "crypto", "pthread" },
      sources = {
        "src/platform/library.c",
        "src/tls/context.c",
        "src/tls/module.c",
        "src/tls/session.c",
      },
    },
  },
  platforms = {
    linux = {
      modules = { ["evloop.tls_core"] = { libraries = { "ssl", "crypto", "pthread", "dl" } } },
    },
  },
  copy_directories = {},
}
