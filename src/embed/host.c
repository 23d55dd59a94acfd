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
