/* The entry point of evloop.core, the C module beneath lua/evloop/. */
#include "background/stack_check.h"
#include "binding/versions.h"
#include "embed/host.h"
#include "io/stream/stream.h"
#include "platform/interrupt.h"

/* Each is a list of functions, NAME_functions. */
/* clang-format off */
#define LIBRARIES(X) \
  X(addresses) X(api) X(await) X(background) X(bare_socket) X(blocking) X(channel) X(combinator) \
  X(connections) X(context) X(datagrams) X(departure) X(endpoint) X(exclusive) X(failure) X(files) \
  X(group) X(inherited) X(inspection) X(internal_code) X(layered) X(map) X(process) X(promise) \
  X(queue) X(readiness) X(semaphore) X(signal_watch) X(sleep) X(standard) X(task) X(terminal) \
  X(time_limit) X(timeout) X(value_pool) X(walk) X(watcher) X(when_settled) X(worker) X(worker_pool) \
  X(worker_thread)
/* clang-format on */
#define DECLARE(name) extern INTERNAL const Function name##_functions[];
#define REGISTER(name) loop_register(L, loop, name##_functions);

LIBRARIES(DECLARE)

static const luaL_Reg binding_functions[] = {{"error", error_new_from_lua},
                                             {"check_options", check_options_from_lua},
                                             {"check_range", check_range_from_lua},
                                             {0}};

static Loop *make_loop(lua_State *L) {
  Loop *loop = loop_create(L);
  stack_check_init(L);
  relay_offer_home();
  loop_open(L, loop);
  return loop;
}

static void push_build(lua_State *L) {
  lua_createtable(L, 0, 2);
  table_set_string(L, "poller", poller_name);
  lua_pushboolean(L, HAS_LOOP_THREAD);
  lua_setfield(L, -2, "threads");
}

EXPORTED int luaopen_evloop_core(lua_State *L) {
  versions_check(L);
  Loop *loop = loop_find(L);
  if (!loop) loop = make_loop(L);
  api_publish(L);
  stream_api_publish(L);
  lua_newtable(L);
  generator_push_library(L, loop);
  lua_setfield(L, -2, "coroutine");
  LIBRARIES(REGISTER)
  luaL_setfuncs(L, binding_functions, 0);
  push_build(L);
  lua_setfield(L, -2, "build");
  lua_pushboolean(L, HAS_THREADS);
  lua_setfield(L, -2, "has_threads");
  return 1;
}
