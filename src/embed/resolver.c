/* A promise that C code settles from any thread. The resolver is the completion that does it. */
#include "embed/host.h"

#include <stdlib.h>

typedef struct Awaited {
  Promise promise;
  evloop_Resolver *resolver;
} Awaited;

struct evloop_Resolver {
  Completion completion;
  Host *host;
  Awaited *awaited; /* only for the loop; NULL once that has settled */
  atomic_bool cancelled;
  Post outcome;
};

static void detach_resolver(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  evloop_Resolver *resolver = ((Awaited *)promise)->resolver;
  if (!resolver) return;
  resolver->awaited = NULL;
  resolver->cancelled = true;
}

static int push_outcome(lua_State *L) {
  Post *outcome = lua_touserdata(L, 1);
  evloop_Callback callback = outcome->callback;
  outcome->callback = NULL;
  lua_settop(L, 0);
  return callback ? callback(L, outcome->data) : 0;
}

static void settle(lua_State *L, Loop *loop, Promise *promise, Post outcome) {
  promise_push(L, promise);
  int index = lua_gettop(L);
  lua_pushcfunction(L, push_outcome);
  lua_pushlightuserdata(L, &outcome);
  int status = lua_pcall(L, 1, LUA_MULTRET, 0);
  if (outcome.callback) outcome.callback(NULL, outcome.data); /* there was no memory to call it */
  if (loop_forked(loop)) loop_check_open(L, loop);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (status == LUA_OK)
    promise_resolve(L, loop, promise, index, lua_gettop(L) - index);
  else
    promise_settle(L, loop, promise, REJECTED, 1);
  lua_settop(L, index - 1);
}

static void deliver(Loop *loop, Completion *completion) {
  evloop_Resolver *resolver = CONTAINER_OF(completion, evloop_Resolver, completion);
  Awaited *awaited = loop ? resolver->awaited : NULL;
  Post outcome = resolver->outcome;
  host_release(resolver->host);
  free(resolver);
  if (!awaited) {
    if (outcome.callback) outcome.callback(NULL, outcome.data);
    return;
  }
  awaited->resolver = NULL;
  settle(loop_state(loop), loop, &awaited->promise, outcome);
}

evloop_Resolver *resolver_new(lua_State *L) {
  static const Kind kind = {
      .name = "C resolver", .traits = UNDER_WAY, .on_settle = detach_resolver};
  Loop *loop = host_enter(L);
  loop_check_open(L, loop);
  Host *host = host_ensure(L, loop);
  Awaited *awaited = promise_new(L, loop, &kind, sizeof *awaited, 1);
  awaited->resolver = NULL;
  anchor_reserve(L, loop);
  evloop_Resolver *resolver = calloc(1, sizeof *resolver);
  if (!resolver) raise_no_memory(L);
  resolver->completion.deliver = deliver;
  resolver->host = host_retain(host);
  resolver->awaited = awaited;
  awaited->resolver = resolver;
  promise_pin(L, loop, &awaited->promise, -1);
  return resolver;
}

/* Once it is posted the loop may free it, and with it its reference to the host. */
void resolver_settle(evloop_Resolver *resolver, evloop_Callback callback, void *data) {
  Host *host = resolver->host;
  if (host_forked(host)) {
    if (callback) callback(NULL, data);
    return;
  }
  host_retain(host);
  resolver->outcome = (Post){callback, data};
  if (!inbox_post(host->inbox, &resolver->completion)) deliver(NULL, &resolver->completion);
  host_release(host);
}

int resolver_cancelled(const evloop_Resolver *resolver) {
  return resolver->cancelled || !resolver->host->loop;
}
