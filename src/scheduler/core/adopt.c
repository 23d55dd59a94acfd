/* A promise that adopts another becomes a *follower*, whatever it was before. A plain promise has
 * no room for a waiter, so that lives in a userdata of its own, in the first user value.
 *
 * A task that keeps ending in the call of another would make an ever longer chain of followers. So
 * where one follower alone waits for a promise that adopts, it follows the new source itself. The
 * promise between them becomes its *alias*, which nothing keeps alive. */
#include "scheduler/core/promise.h"

static Waiter *follower_input(lua_State *L, Promise *promise, Waiter *previous) {
  if (previous) return NULL;
  promise_push(L, promise);
  lua_getiuservalue(L, -1, 1);
  Waiter *waiter = lua_touserdata(L, -1);
  lua_pop(L, 2);
  return waiter;
}

static void follower_on_input(lua_State *L, Loop *loop, Waiter *waiter) {
  promise_push(L, waiter->on);
  promise_settle_like(L, loop, waiter->owner);
}

static const Kind follower_kind = {
    .name = "promise", .next_input = follower_input, .on_input = follower_on_input};

/* Pops the source. The promise is anchored. */
static void follow(lua_State *L, Loop *loop, Promise *promise) {
  Promise *source = lua_touserdata(L, -1);
  if (!promise_pending(source)) {
    promise_settle_like(L, loop, promise);
    return;
  }
  promise_push(L, promise);
  Waiter *waiter = lua_newuserdatauv(L, sizeof *waiter, 0);
  promise_anchor(L, loop, source, -3);
  *waiter = (Waiter){.owner = promise};
  lua_setiuservalue(L, -2, 1);
  promise->kind = &follower_kind;
  promise->flags |= PINNED;
  waiter_join(L, loop, source, waiter);
  /* A task that ends before it has been told of its cancellation passes that on. */
  if (promise->flags & CANCELLED) promise_cancel(L, loop, -1);
  lua_pop(L, 1);
  promise_visit(L, loop, promise_tell_wanted);
}

/* An alias has the follower as its first user value. */

static Promise *push_original(lua_State *L, const Promise *alias) {
  promise_push_user_value(L, alias, 1);
  return lua_touserdata(L, -1);
}

static void alias_on_wait(lua_State *L, Loop *loop, Promise *alias) {
  push_original(L, alias);
  follow(L, loop, alias);
}

static void alias_on_cancel(lua_State *L, Loop *loop, Promise *alias) {
  push_original(L, alias);
  promise_cancel(L, loop, -1);
  follow(L, loop, alias);
}

static const Kind alias_kind = {.name = "promise",
                                .on_wait = alias_on_wait,
                                .on_poll = alias_on_wait,
                                .on_cancel = alias_on_cancel};

/* Pops the original. */
static void become_alias(lua_State *L, Promise *promise, int index) {
  lua_setiuservalue(L, index, 1);
  promise->kind = &alias_kind;
  promise->traits = PASSIVE;
  promise->flags &= ~(PINNED | WEAK | HAS_WITNESS);
}

bool promise_is_adopting(const Promise *promise) {
  return promise->kind == &follower_kind || promise->kind == &alias_kind;
}

/* The waiter of a follower whose fate is the same as that of this task, in both directions. */
static Waiter *sole_follower(const Promise *task) {
  if (!promise_has_one_waiter(task) || !(task->traits & AUTHOR) || task->holders ||
      task->flags & (SHARED | UNREFERENCED | CANCELLED))
    return NULL;
  Waiter *waiter = CONTAINER_OF(task->waiters, Waiter, link);
  const Promise *owner = waiter->owner;
  return owner->kind == &follower_kind && owner->traits & AUTHOR && task->starter == owner->id
             ? waiter
             : NULL;
}

/* The follower takes over the task's id, and with it the task's work. Pops the pending source. */
static void hand_over(lua_State *L, Loop *loop, Promise *task, int index, Waiter *waiter) {
  Promise *follower = waiter->owner, *source = lua_touserdata(L, -1);
  promise_anchor(L, loop, source, -1);
  list_remove(&task->waiters, &waiter->link);
  follower->id = task->id;
  waiter_join(L, loop, source, waiter);
  promise_push(L, follower);
  become_alias(L, task, index);
  promise_visit(L, loop, promise_tell_wanted);
}

void promise_adopt(lua_State *L, Loop *loop, Promise *promise, int index) {
  const Promise *source = lua_touserdata(L, -1);
  if (source == promise) {
    lua_pop(L, 1);
    lua_pushliteral(L, "a promise cannot be resolved with itself");
    promise_settle_at(L, loop, promise, index, REJECTED, 1);
    return;
  }
  promise_anchor(L, loop, promise, index);
  Visit visit = visit_begin(loop, promise);
  promise->traits &= ~(RESOLVABLE | UNDER_WAY);
  liveness_count(loop, promise);
  Waiter *waiter = promise_pending(source) ? sole_follower(promise) : NULL;
  if (waiter && waiter->owner != source)
    hand_over(L, loop, promise, index, waiter);
  else if (promise->traits & LATE_CALL && !promise->waiters && !(source->traits & AUTHOR))
    become_alias(L, promise, index); /* a finaliser's send, say, is not awaited by being made */
  else
    follow(L, loop, promise);
  visit_end(L, loop, promise, visit);
}

void promise_resolve(lua_State *L, Loop *loop, Promise *promise, int index, int count) {
  if (UNLIKELY(count == 1 && promise_is_evident(L, loop, -1) && promise_pending(promise)))
    promise_adopt(L, loop, promise, index);
  else
    promise_settle_at(L, loop, promise, index, FULFILLED, count);
}
