/* The entry point of evloop.core, the C module beneath lua/evloop/. */
#include "background/background.h"
#include "background/exclusive.h"
#include "background/stack_check.h"
#include "binding/items.h"
#include "embed/api.h"
#include "io/fs/files.h"
#include "io/fs/watcher.h"
#include "io/net/addresses.h"
#include "io/net/bare_socket.h"
#include "io/net/connect.h"
#include "io/net/datagrams.h"
#include "io/net/host_names.h"
#include "io/net/listener.h"
#include "io/process/process.h"
#include "io/process/signal_watch.h"
#include "io/readiness.h"
#include "io/stream/block.h"
#include "io/stream/layered.h"
#include "io/stream/standard_streams.h"
#include "scheduler/combinators/combinators.h"
#include "scheduler/combinators/group.h"
#include "scheduler/combinators/map.h"
#include "scheduler/combinators/timeout.h"
#include "scheduler/combinators/when_settled.h"
#include "scheduler/core/await.h"
#include "scheduler/core/generator.h"
#include "scheduler/core/idle.h"
#include "scheduler/core/promise_api.h"
#include "scheduler/core/sleep.h"
#include "scheduler/diagnostics/error.h"
#include "scheduler/diagnostics/failures.h"
#include "scheduler/diagnostics/inspection.h"
#include "scheduler/diagnostics/internal_code.h"
#include "scheduler/lifecycle/shutdown.h"
#include "sync/channel.h"
#include "sync/semaphore.h"
#include "worker/channel/port.h"
#include "worker/job/queue.h"
#include "worker/pool/crew.h"
#include "worker/worker_api.h"

static const luaL_Reg *const libraries[] = {
    /* scheduler/ */
    await_functions, blocking_functions, combinator_functions, inspection_functions,
    error_functions, failure_functions, idle_functions, items_functions, internal_code_functions,
    promise_functions, when_settled_functions, sleep_functions, task_functions, timeout_functions,
    /* background/ */
    background_functions, exclusive_functions,
    /* sync/ */
    channel_functions, group_functions, map_functions, semaphore_functions,
    /* io/ */
    addresses_functions, bare_socket_functions, connect_functions, datagrams_functions,
    files_functions, host_names_functions, layered_functions, listener_functions, process_functions,
    readiness_functions, signal_watch_functions, standard_streams_functions, watcher_functions,
    /* embed/ */
    api_functions,
    /* worker/ */
    crew_functions, member_functions, port_functions, queue_functions, worker_functions};

static Loop *make_loop(lua_State *L) {
  Loop *loop = loop_create(L);
  loop->driver.block = blocking_take_turns;
  loop->budget = AWAIT_BUDGET;
  error_init(L, loop);
  promise_api_init(L, loop);
  await_init(L, loop);
  stack_check_init(L, loop);
  blocks_init(L, loop);
  workers_init(L, loop);
  shutdown_init(L, loop);
  loop_open(L, loop);
  return loop;
}

static void push_build(lua_State *L) {
  lua_createtable(L, 0, 2);
  lua_pushstring(L, poller_name);
  lua_setfield(L, -2, "poller");
  lua_pushboolean(L, HAS_THREADS);
  lua_setfield(L, -2, "threads");
}

EXPORTED int luaopen_evloop_core(lua_State *L) {
  luaL_checkversion(L);
  Loop *loop = loop_find(L);
  if (!loop) loop = make_loop(L);
  api_publish(L);
  layered_publish(L);
  lua_newtable(L);
  for (size_t i = 0; i < COUNT_OF(libraries); i++) loop_register(L, loop, libraries[i]);
  generator_push_library(L, loop);
  lua_setfield(L, -2, "coroutine");
  push_build(L);
  lua_setfield(L, -2, "build");
  return 1;
}
