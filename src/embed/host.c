/* The Host, the table of functions that evloop.h describes, and the part of it that Lua gets. */
#include "embed/host.h"

#include <stdlib.h>

LoopKey host_key;

Loop *host_enter(lua_State *L) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  evloop_api(L);
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  loop_admit(L, loop);
  return loop;
}

Host *host_retain(Host *host) {
  host->references++;
  return host;
}

void host_release(Host *host) {
  if (host_forked(host) || --host->references > 0) return;
  if (host->background) background_release(host->background);
  inbox_release(host->inbox);
  condition_destroy(&host->stepped);
  mutex_destroy(&host->mutex);
  free(host);
}

static void abandon(Loop *loop, Handle *handle) {
  Host *host = CONTAINER_OF(handle, Host, handle);
  handle_remove(loop, handle);
  host_set_wakeup(host, NULL, NULL);
  host->loop = NULL;
  loop_set(loop, &host_key, NULL);
  host_release(host);
}

static bool describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  bool wakes = CONTAINER_OF(handle, Host, handle)->wake != NULL;
  snprintf(text, DESCRIPTION_SIZE, "%s", wakes ? "with a wake-up thread" : "");
  return wakes;
}

Host *host_ensure(lua_State *L, Loop *loop) {
  static const HandleKind kind = {
      .name = "host", .internal = true, .describe = describe, .abandon = abandon};
  if (host_of(loop)) return host_of(loop);
  lua_newtable(L);
  int coroutines = luaL_ref(L, LUA_REGISTRYINDEX);
  if (host_of(loop)) return host_of(loop); /* a finaliser has attached */
  Host *host = calloc(1, sizeof *host);
  if (!host) raise_no_memory(L);
  host->references = 1;
  host->loop = loop;
  host->forks = library_forks;
  host->inbox = inbox_retain(loop_reactor(loop)->inbox);
  host->coroutines = coroutines;
  mutex_init(&host->mutex);
  condition_init(&host->stepped);
  handle_add(loop, &host->handle, &kind);
  loop_set(loop, &host_key, host);
  return host;
}

static Host *attach(lua_State *L, unsigned flags) {
  Loop *loop = host_enter(L);
  Host *host = host_ensure(L, loop);
  loop_driver(loop)->open_ended |= (flags & EVLOOP_EXPECT_POSTS) != 0;
  if (!(flags & EVLOOP_GUEST)) {
    loop_driver(loop)->forbidden = (Forbidden){.signals = flags & EVLOOP_FORBID_SIGNALS,
                                               .thread = flags & EVLOOP_FORBID_THREAD,
                                               .blocking = flags & EVLOOP_FORBID_BLOCKING,
                                               .interrupts = !(flags & EVLOOP_INTERRUPT)};
    if (loop_driver(loop)->forbidden.interrupts) background_stop_interrupting(loop);
  }
  return host_retain(host);
}

typedef struct Step {
  Loop *loop;
  Nanos budget;
} Step;

static int take_step(lua_State *L) {
  const Step *step = lua_touserdata(L, 1);
  if (!step->loop) return luaL_error(L, "the loop is closed");
  loop_check_open(L, step->loop);
  blocking_step(L, step->loop, step->budget);
  return 0;
}

static int step(Host *host, lua_State *L, double budget_ms) {
  Loop *loop = host_loop(host);
  if (loop && blocking_can_skip_step(loop)) return loop_alive(loop) ? EVLOOP_ALIVE : 0;
  Step order = {host->loop,
                budget_ms >= 0 && budget_ms < 1e9 ? (Nanos)(budget_ms * MILLISECOND) : NEVER};
  lua_pushcfunction(L, take_step);
  lua_pushlightuserdata(L, &order);
  if (lua_pcall(L, 1, 0, 0) != LUA_OK) {
    /* The turn may never have begun, and the wake-up thread must not wait for it for ever. */
    if (loop && !loop_forked(loop) && loop_driver(loop)->wakeup_thread &&
        loop_runner(loop) == MAIN_CODE)
      loop_driver(loop)->wakeup_thread->turn_ended(loop);
    return EVLOOP_ERROR;
  }
  return (loop_alive(order.loop) ? EVLOOP_ALIVE : 0) | (turn_is_due(order.loop) ? EVLOOP_MORE : 0);
}

static int expose(Loop *loop) { return reactor_expose(loop_reactor(loop), turn_deadline(loop)); }

static double time_to_next(const Loop *loop) {
  Nanos deadline = turn_deadline(loop);
  return deadline == NEVER ? -1 : (double)clock_left(deadline) / MILLISECOND;
}

static int backend_fd(Host *host) { return host_loop(host) ? expose(host->loop) : -1; }

static double backend_timeout(Host *host) {
  return host_loop(host) ? time_to_next(host->loop) : -1;
}

/* What a host forbids its scripts, it may still do itself. */
static int await_for_host(lua_State *L) {
  Loop *loop = host_enter(L);
  if (loop_in_task(loop))
    return luaL_error(L, "C code cannot wait inside a task: return the promise to Lua instead");
  Promise *promise = promise_coerce(L, loop, 1);
  return promise ? blocking_await(L, loop, promise) : 1;
}

static int await(lua_State *L) {
  lua_pushcfunction(L, await_for_host);
  lua_insert(L, -2);
  return lua_pcall(L, 1, LUA_MULTRET, 0);
}

/* A host finds this table in the registry, and so links nothing. */
void api_publish(lua_State *L) {
  static const evloop_Api api = {.version = EVLOOP_API_VERSION,
                                 .attach = attach,
                                 .detach = host_release,
                                 .step = step,
                                 .backend_fd = backend_fd,
                                 .backend_timeout = backend_timeout,
                                 .set_wakeup = host_set_wakeup,
                                 .unlock = host_unlock,
                                 .lock = host_lock,
                                 .await = await,
                                 .post = host_post,
                                 .promise = resolver_new,
                                 .settle = resolver_settle,
                                 .cancelled = resolver_cancelled};
  lua_pushlightuserdata(L, (void *)&api);
  lua_setfield(L, LUA_REGISTRYINDEX, EVLOOP_API_KEY);
}

static int script_backend_fd(lua_State *L, Loop *loop) {
  int fd = expose(loop);
  if (fd < 0)
    lua_pushnil(L);
  else
    lua_pushinteger(L, fd);
  return 1;
}

static int script_backend_timeout(lua_State *L, Loop *loop) {
  double ms = time_to_next(loop);
  if (ms < 0)
    lua_pushnil(L);
  else
    lua_pushnumber(L, ms);
  return 1;
}

INTERNAL const Function api_functions[] = {{"backend_fd", script_backend_fd, READS},
                                           {"backend_timeout", script_backend_timeout, READS},
                                           {0}};
