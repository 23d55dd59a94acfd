/* A promise that adopts another becomes a follower, whatever it was before. A plain promise has no
 * room for a waiter, so that lives in a userdata of its own, in the first user value. */
#include "scheduler/core/adopt.h"

#include "scheduler/core/cancel.h"

static Waiter *follower_inputs(lua_State *L, Promise *promise, Waiter *previous) {
  if (previous) return NULL;
  promise_push(L, promise);
  lua_getiuservalue(L, -1, 1);
  Waiter *waiter = lua_touserdata(L, -1);
  lua_pop(L, 2);
  return waiter;
}

static void follower_heard(lua_State *L, Loop *loop, Waiter *waiter) {
  promise_push(L, waiter->on);
  promise_settle_like(L, loop, waiter->owner);
}

const Kind follower_kind = {
    .name = "promise", .next_input = follower_inputs, .on_input = follower_heard};

/* The source is on top, under the waiter. */
static void follow(lua_State *L, Loop *loop, Promise *promise, int index, Promise *source) {
  Waiter *waiter = lua_touserdata(L, -1);
  promise_anchor(L, loop, source, -2);
  promise->kind = &follower_kind;
  promise->flags &= ~RESOLVABLE;
  *waiter = (Waiter){.owner = promise};
  lua_setiuservalue(L, index, 1);
  promise_pin(L, loop, promise, index);
  promise_join(L, loop, source, waiter);
  /* A task that ends before it has been told of its cancellation passes that on. */
  if (promise->flags & CANCELLED) promise_cancel(L, loop, index);
  promise_visit(L, loop, promise_tell_wanted);
}

void promise_adopt(lua_State *L, Loop *loop, Promise *promise, int index) {
  Promise *source = lua_touserdata(L, -1);
  if (source == promise) {
    lua_pop(L, 1);
    lua_pushliteral(L, "a promise cannot be resolved with itself");
    promise_settle(L, loop, promise, index, REJECTED, 1);
    return;
  }
  lua_newuserdatauv(L, sizeof(Waiter), 0);
  if (!promise_pending(promise) || promise->kind == &follower_kind) {
    lua_pop(L, 2);
    return;
  }
  promise_anchor(L, loop, promise, index);
  if (promise_pending(source)) {
    follow(L, loop, promise, index, source);
  } else {
    lua_pop(L, 1);
    promise_claim(source);
    promise_settle_like(L, loop, promise);
  }
}
