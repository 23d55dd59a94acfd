/* A promise that C code settles from any thread. The resolver is the mail that does it. */
#include "embed/host.h"

#include "scheduler/adopt.h"
#include "scheduler/error.h"
#include "scheduler/liveness.h"

#include <stdlib.h>

typedef struct Awaited {
  Promise promise;
  evloop_Resolver *resolver;
} Awaited;

struct evloop_Resolver {
  Mail mail;
  Inbox *inbox;
  Awaited *awaited; /* only for the loop; NULL once that has settled */
  atomic_bool cancelled;
  Post outcome;
};

static void let_go(lua_State *L, Loop *loop, Promise *promise) {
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
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (status == LUA_OK)
    promise_resolve(L, loop, promise, index, lua_gettop(L) - index);
  else
    promise_settle(L, loop, promise, index, REJECTED, 1);
  lua_settop(L, index - 1);
}

static void deliver(Loop *loop, Mail *mail) {
  evloop_Resolver *resolver = OWNER_OF(mail, evloop_Resolver, mail);
  Awaited *awaited = loop ? resolver->awaited : NULL;
  Post outcome = resolver->outcome;
  inbox_release(resolver->inbox);
  free(resolver);
  if (!awaited) {
    if (outcome.callback) outcome.callback(NULL, outcome.data);
    return;
  }
  awaited->resolver = NULL;
  awaited->promise.flags &= ~UNDER_WAY;
  liveness_count(loop, &awaited->promise);
  settle(loop->co, loop, &awaited->promise, outcome);
}

evloop_Resolver *resolver_new(lua_State *L) {
  static const Kind kind = {.name = "C resolver", .settled = let_go};
  luaL_checkstack(L, 4, NULL);
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  if (loop->gate != library_forks || loop->phase != LOOP_OPEN) loop_refuse(L, loop);
  Awaited *awaited = promise_new(L, loop, &kind, sizeof *awaited, 1);
  awaited->resolver = NULL;
  promise_anchor(L, loop, &awaited->promise, -1);
  evloop_Resolver *resolver = calloc(1, sizeof *resolver);
  if (!resolver) raise_no_memory(L);
  resolver->mail.deliver = deliver;
  resolver->inbox = inbox_hold(loop->reactor.inbox);
  resolver->awaited = awaited;
  awaited->resolver = resolver;
  awaited->promise.flags |= UNDER_WAY;
  promise_pin(L, loop, &awaited->promise, -1);
  return resolver;
}

/* Once it is posted the loop may free it, and with it the hold on the inbox. */
void resolver_settle(evloop_Resolver *resolver, evloop_Callback callback, void *data) {
  Inbox *inbox = inbox_hold(resolver->inbox);
  resolver->outcome = (Post){callback, data};
  if (!inbox_post(inbox, &resolver->mail)) deliver(NULL, &resolver->mail);
  inbox_release(inbox);
}

int resolver_cancelled(const evloop_Resolver *resolver) { return resolver->cancelled; }
