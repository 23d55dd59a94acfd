rockspec_format = "3.0"
package = "evloop"
version = "scm-1"

-- `luarocks make` ignores the URL; `make rock` packs a copy that has the checkout's full path.
source = { url = "git+file://." }

description = {
  summary = "An event loop with promises and async/await",
  detailed = [[
Tasks, promises, timers and cancellation for stock Lua. The loop runs whenever the program awaits,
or on a thread of its own, so that tasks go on while main code computes.]],
  license = "MIT",
}

supported_platforms = { "unix" }

dependencies = { "lua >= 5.4, < 5.6" }

-- `make rockspec` rewrites `sources` and the list of Lua modules.
build = {
  type = "builtin",
  modules = {
    ["evloop.coroutine"] = "lua/evloop/coroutine.lua",
    ["evloop.init"] = "lua/evloop/init.lua",
    ["evloop.core"] = {
      incdirs = { "src" },
      libraries = { "pthread" },
      sources = {
        "src/platform/array.c",
        "src/platform/clock.c",
        "src/platform/descriptor.c",
        "src/platform/errors.c",
        "src/platform/interrupt.c",
        "src/platform/library.c",
        "src/platform/poller_epoll.c",
        "src/platform/poller_list.c",
        "src/platform/poller_poll.c",
        "src/platform/poller_select.c",
        "src/platform/thread.c",
        "src/platform/waker.c",
        "src/reactor/inbox.c",
        "src/reactor/reactor.c",
        "src/reactor/timers.c",
        "src/reactor/watches.c",
      },
    },
  },
  platforms = {
    linux = { modules = { ["evloop.core"] = { libraries = { "pthread", "dl" } } } },
  },
  copy_directories = {},
}
