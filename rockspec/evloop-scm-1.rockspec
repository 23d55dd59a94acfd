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
    ["evloop.debug"] = "lua/evloop/debug.lua",
    ["evloop.init"] = "lua/evloop/init.lua",
    ["evloop.sync"] = "lua/evloop/sync.lua",
    ["evloop.core"] = {
      incdirs = { "src" },
      libraries = { "pthread" },
      sources = {
        "src/background/background.c",
        "src/background/loop_thread.c",
        "src/background/pairs_guard.c",
        "src/background/safepoint.c",
        "src/background/stack_check.c",
        "src/background/state_lock.c",
        "src/io/readiness.c",
        "src/module.c",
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
        "src/scheduler/adopt.c",
        "src/scheduler/anchor.c",
        "src/scheduler/await.c",
        "src/scheduler/blocking.c",
        "src/scheduler/cancel.c",
        "src/scheduler/census.c",
        "src/scheduler/chain.c",
        "src/scheduler/class.c",
        "src/scheduler/combinators.c",
        "src/scheduler/diagnosis.c",
        "src/scheduler/error.c",
        "src/scheduler/failures.c",
        "src/scheduler/generator.c",
        "src/scheduler/items.c",
        "src/scheduler/line.c",
        "src/scheduler/liveness.c",
        "src/scheduler/loop.c",
        "src/scheduler/options.c",
        "src/scheduler/promise.c",
        "src/scheduler/promise_api.c",
        "src/scheduler/shutdown.c",
        "src/scheduler/sleep.c",
        "src/scheduler/task.c",
        "src/scheduler/timeout.c",
        "src/scheduler/trace.c",
        "src/scheduler/turn.c",
        "src/sync/channel.c",
        "src/sync/group.c",
        "src/sync/map.c",
        "src/sync/semaphore.c",
        "src/sync/supervisor.c",
      },
    },
  },
  platforms = {
    linux = { modules = { ["evloop.core"] = { libraries = { "pthread", "dl" } } } },
  },
  copy_directories = {},
}
