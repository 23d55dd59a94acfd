#include "scheduler/core/promise.h"

#include "scheduler/core/liveness.h"
#include "scheduler/core/task.h"
#include "scheduler/diagnostics/failures.h"
#include "scheduler/diagnostics/trace.h"

#define DEEPEST_VISIT 64
#define SLOTS_PER_VISIT 12

Promise *promise_coerce(lua_State *L, const Loop *loop, int index) {
  Promise *promise = promise_test(L, loop, index);
  if (promise) return promise;
  index = lua_absindex(L, index);
  if (!luaL_callmeta(L, index, "__await")) return NULL;
  promise = promise_test(L, loop, -1);
  if (!promise) luaL_error(L, "__await must return a promise, not a %s", luaL_typename(L, -1));
  lua_replace(L, index);
  return promise;
}

void promise_pin(lua_State *L, Loop *loop, Promise *promise, int index) {
  promise_anchor(L, loop, promise, index);
  promise->flags |= PINNED;
  liveness_count(loop, promise);
}

/* Visits */

void promise_postpone(lua_State *L, Loop *loop, PromiseCallback *hook) {
  slot_push(L, loop, SLOT_POSTPONED);
  lua_insert(L, -2);
  lua_rawseti(L, -2, loop->postponed_end + 1);
  lua_pushinteger(L, (lua_Integer)(uintptr_t)hook);
  lua_rawseti(L, -2, loop->postponed_end + 2);
  lua_pop(L, 1);
  loop->postponed_end += 2;
}

ALWAYS_INLINE void visit_anchored(lua_State *L, Loop *loop, Promise *promise,
                                  PromiseCallback *hook) {
  uint32_t held = promise_hold(promise);
  loop->depth++;
  hook(L, loop, promise);
  loop->depth--;
  promise_unhold(promise, held);
  promise_drop_anchor(L, loop, promise);
}

static void visit_now(lua_State *L, Loop *loop, PromiseCallback *hook) {
  Promise *promise = lua_touserdata(L, -1);
  promise_anchor(L, loop, promise, -1);
  lua_pop(L, 1);
  visit_anchored(L, loop, promise, hook);
}

static void take_postponed(lua_State *L, Loop *loop) {
  slot_push(L, loop, SLOT_POSTPONED);
  lua_rawgeti(L, -1, ++loop->postponed_first);
  lua_pushboolean(L, false);
  lua_rawseti(L, -3, loop->postponed_first);
  lua_rawgeti(L, -2, ++loop->postponed_first);
  PromiseCallback *hook = (PromiseCallback *)(uintptr_t)lua_tointeger(L, -1);
  lua_pop(L, 1);
  lua_remove(L, -2);
  if (loop->postponed_first == loop->postponed_end) loop->postponed_first = loop->postponed_end = 0;
  visit_now(L, loop, hook);
}

void promise_resume_visits(lua_State *L, Loop *loop) {
  loop->depth = 0;
  while (loop->postponed_end && lua_checkstack(L, SLOTS_PER_VISIT)) take_postponed(L, loop);
}

void promise_visit(lua_State *L, Loop *loop, PromiseCallback *hook) {
  if (UNLIKELY(loop->depth >= DEEPEST_VISIT || !lua_checkstack(L, SLOTS_PER_VISIT))) {
    promise_postpone(L, loop, hook);
    return;
  }
  visit_now(L, loop, hook);
  if (UNLIKELY(loop->postponed_end) && loop->depth == 0) promise_resume_visits(L, loop);
}

/* Waiters */

void promise_tell_wanted(lua_State *L, Loop *loop, Promise *promise) {
  if (promise_pending(promise) && promise->waiters && promise->kind->on_wait)
    promise->kind->on_wait(L, loop, promise);
}

static void tell_deserted(lua_State *L, Loop *loop, Promise *promise) {
  if (promise_pending(promise) && !promise->waiters) promise->kind->on_abandon(L, loop, promise);
  liveness_count(loop, promise);
}

void promise_leave(lua_State *L, Loop *loop, Waiter *waiter) {
  Promise *promise = waiter->on;
  list_discard(&promise->waiters, &waiter->link);
  /* One that has settled is loosened once its waiters have heard. */
  if (!promise_pending(promise) || !promise->anchor) return;
  promise_push(L, promise);
  if (UNLIKELY(loop->has_unrefs)) liveness_left(L, loop, waiter);
  if (!promise->waiters && promise->kind->on_abandon) {
    promise_visit(L, loop, tell_deserted);
    return;
  }
  liveness_count(loop, promise);
  promise_drop_anchor(L, loop, promise);
  lua_pop(L, 1);
}

static void tell_waiters(lua_State *L, Loop *loop, Promise *promise) {
  for (Link *link; (link = list_pop(&promise->waiters));) {
    Waiter *waiter = CONTAINER_OF(link, Waiter, link);
    waiter->owner->kind->on_input(L, loop, waiter);
  }
}

static void visit_waiters(lua_State *L, Loop *loop, Promise *promise) {
  if (loop->depth > 0 || !lua_checkstack(L, SLOTS_PER_VISIT)) {
    promise_push(L, promise);
    promise_visit(L, loop, tell_waiters);
    return;
  }
  visit_anchored(L, loop, promise, tell_waiters);
  if (UNLIKELY(loop->postponed_end)) promise_resume_visits(L, loop);
}

/* Waking a task sets nothing else off, so it needs no visit. */
ALWAYS_INLINE void notify(lua_State *L, Loop *loop, Promise *promise) {
  while (promise->waiters) {
    Waiter *waiter = CONTAINER_OF(promise->waiters, Waiter, link);
    if (waiter->owner->kind != &task_kind) {
      visit_waiters(L, loop, promise);
      return;
    }
    list_remove(&promise->waiters, &waiter->link);
    task_wake(loop, (Task *)waiter->owner);
  }
  promise_drop_anchor(L, loop, promise);
}

/* Outcomes */

void promise_leave_inputs(lua_State *L, Loop *loop, Promise *promise) {
  EACH_INPUT(input, L, promise) {
    if (input->on) promise_leave(L, loop, input);
  }
}

/* Pops the outcome into the promise at `index`, which is absolute or -2. */
ALWAYS_INLINE void store_outcome(lua_State *L, Loop *loop, Promise *promise, int index,
                                 unsigned outcome) {
  if (UNLIKELY(promise->flags & SLIM)) {
    lua_pushvalue(L, index);
    lua_insert(L, -2);
    slot_store(L, loop, SLOT_SPARE_VALUES);
  } else {
    lua_setiuservalue(L, index, 1);
  }
  if (UNLIKELY(outcome & REJECTED))
    failure_occurred(L, loop, promise, index > 0 ? index : lua_gettop(L));
}

static void push_outcome(lua_State *L, const Loop *loop, int index) {
  if (UNLIKELY(lua_getiuservalue(L, index, 1) == LUA_TNONE)) {
    lua_copy(L, index < 0 ? index - 1 : index, -1);
    slot_lookup(L, loop, SLOT_SPARE_VALUES);
  }
}

/* What the outcome holds, if anything, is on top. */
ALWAYS_INLINE void conclude(lua_State *L, Loop *loop, Promise *promise, int index,
                            unsigned outcome) {
  const Kind *kind = promise->kind;
  promise->flags = (promise->flags & ~(PINNED | UNDER_WAY)) | outcome;
  promise->id = ++loop->serial;
  if (promise->flags & COUNTED) liveness_count(loop, promise);
  if (kind->next_input) promise_leave_inputs(L, loop, promise);
  if (kind->on_settle) kind->on_settle(L, loop, promise);

  bool has_value = outcome & (ONE_VALUE | MANY_VALUES);
  if (has_value || kind->next_input) {
    if (!has_value) lua_pushnil(L);
    if (index) {
      store_outcome(L, loop, promise, index, outcome);
    } else {
      promise_push(L, promise);
      lua_pushvalue(L, -2);
      store_outcome(L, loop, promise, -2, outcome);
      lua_pop(L, 2);
    }
  }
  notify(L, loop, promise);
}

void values_pack(lua_State *L, int count) {
  lua_createtable(L, count, 1);
  lua_insert(L, -count - 1);
  for (int i = count; i > 0; i--) lua_rawseti(L, -i - 1, i);
  lua_pushinteger(L, count);
  lua_setfield(L, -2, "n");
}

int values_unpack(lua_State *L) {
  lua_getfield(L, -1, "n");
  int count = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  luaL_checkstack(L, count + SLOTS_PER_VISIT, "too many values in a promise");
  for (int i = 1; i <= count; i++) lua_rawgeti(L, -i, i);
  lua_remove(L, -count - 1);
  return count;
}

bool promise_settle(lua_State *L, Loop *loop, Promise *promise, int index, unsigned state,
                    int count) {
  if (count > 1) {
    uint32_t held = promise_hold(promise);
    values_pack(L, count);
    promise_unhold(promise, held);
  }
  if (UNLIKELY(!promise_pending(promise))) {
    lua_pop(L, count > 0);
    promise_drop_anchor(L, loop, promise);
    return false;
  }
  conclude(L, loop, promise, index, state | (count > 1 ? MANY_VALUES : count ? ONE_VALUE : 0));
  return true;
}

void promise_fulfil_one(lua_State *L, Loop *loop, Promise *promise, int index) {
  if (index <= 0) UNREACHABLE();
  conclude(L, loop, promise, index, FULFILLED | ONE_VALUE);
}

bool promise_fulfil_packed(lua_State *L, Loop *loop, Promise *promise) {
  conclude(L, loop, promise, 0, FULFILLED | MANY_VALUES);
  return true;
}

void promise_settle_like(lua_State *L, Loop *loop, Promise *promise) {
  Promise *source = lua_touserdata(L, -1);
  unsigned outcome = source->flags & OUTCOME;
  if (outcome & REJECTED) {
    failure_observe(L, loop, source, -1);
    trace_forward(L, loop, promise);
  }
  if (outcome & (ONE_VALUE | MANY_VALUES)) push_outcome(L, loop, -1);
  conclude(L, loop, promise, 0, outcome);
  lua_pop(L, 1);
}

int promise_push_values(lua_State *L, const Loop *loop, const Promise *promise, int index) {
  if (!(promise->flags & (ONE_VALUE | MANY_VALUES))) return 0;
  push_outcome(L, loop, index);
  return promise->flags & ONE_VALUE ? 1 : values_unpack(L);
}

void promise_push_first(lua_State *L, const Loop *loop, const Promise *promise, int index) {
  if (!(promise->flags & (ONE_VALUE | MANY_VALUES))) {
    lua_pushnil(L);
    return;
  }
  push_outcome(L, loop, index);
  if (promise->flags & ONE_VALUE) return;
  lua_rawgeti(L, -1, 1);
  lua_replace(L, -2);
}
