/* Making, joining, leaving and settling promises. */
#include "scheduler/diagnostics/diagnostics.h"

/* The outcomes of SLIM promises. */
static const RegistryKey spare_values = {"k"};

void *promise_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values) {
  return promise_create(L, loop, kind, size, user_values, SLOT_PROMISE_METATABLE);
}

void promise_set_disguise(lua_State *L, Loop *loop) {
  if (!loop->disguise) {
    loop->disguise = lua_topointer(L, -1);
    slot_set(L, loop, SLOT_DISGUISE);
  } else {
    lua_pop(L, 1);
  }
  slot_push(L, loop, SLOT_DISGUISE);
}

void *promise_new_disguised(lua_State *L, Loop *loop, const Kind *kind, size_t size, int values) {
  if (UNLIKELY(!loop->disguise)) luaL_error(L, "the module of this object has not been loaded");
  Promise *promise = promise_create(L, loop, kind, size, values, SLOT_DISGUISE);
  promise->traits |= DISGUISED;
  return promise;
}

bool promise_is_disguised(const Promise *promise) { return promise->traits & DISGUISED; }

void promise_set_kind(Promise *promise, const Kind *kind) {
  promise->kind = kind;
  promise->traits = kind->traits | (promise->traits & DISGUISED);
}

Promise *promise_test(lua_State *L, const Loop *loop, int index) {
  Promise *promise = promise_peek(L, loop, index);
  if (promise) lua_pop(L, 1);
  return promise;
}

Promise *promise_check(lua_State *L, const Loop *loop, int argument) {
  Promise *promise = promise_test(L, loop, argument);
  if (UNLIKELY(!promise)) luaL_typeerror(L, argument, "promise");
  return promise;
}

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

void promise_unpin(lua_State *L, Loop *loop, Promise *promise) {
  promise->flags &= ~PINNED;
  promise_drop_anchor(L, loop, promise);
}

ALWAYS_INLINE Promise *pop_anchored(lua_State *L, Loop *loop) {
  Promise *promise = lua_touserdata(L, -1);
  promise_anchor(L, loop, promise, -1);
  lua_pop(L, 1);
  return promise;
}

/* Waiters */

void promise_join(lua_State *L, Loop *loop, Promise *promise, Waiter *waiter) {
  waiter_join(L, loop, promise, waiter);
}

void promise_tell_wanted(lua_State *L, Loop *loop, Promise *promise) {
  if (promise_pending(promise) && promise->waiters && promise->kind->on_wait)
    promise->kind->on_wait(L, loop, promise);
}

/* If this visit was postponed, the promise may have settled meanwhile, for nobody. */
static void tell_abandoned(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise_pending(promise))
    promise_reclaim(L, loop, promise);
  else if (!promise->waiters)
    promise->kind->on_abandon(L, loop, promise);
  liveness_count(loop, promise);
}

void promise_leave(lua_State *L, Loop *loop, Waiter *waiter) {
  Promise *promise = waiter->on;
  list_discard(&promise->waiters, &waiter->link);
  /* One that has settled loses its anchor once its waiters have heard. */
  if (!promise_pending(promise) || !promise->anchor) return;
  promise_push(L, promise);
  if (UNLIKELY(loop->used.unref)) liveness_left(L, loop, waiter);
  if (!promise->waiters && promise->kind->on_abandon) {
    promise_visit(L, loop, tell_abandoned);
    return;
  }
  liveness_count(loop, promise);
  promise_drop_anchor(L, loop, promise);
  lua_pop(L, 1);
}

void promise_push_input(lua_State *L, const Waiter *input, lua_Integer position) {
  if (input->on->anchor) {
    promise_push(L, input->on);
    return;
  }
  promise_push(L, input->owner);
  if (lua_getiuservalue(L, -1, 1) == LUA_TTABLE) {
    lua_rawgeti(L, -1, position);
    lua_replace(L, -2);
  }
  lua_replace(L, -2);
}

/* Only an anchored promise hears that it is abandoned, and one that takes may never have been
 * joined: it can be in a race that was decided at the call. */
void promise_leave_input(lua_State *L, Loop *loop, Waiter *input, lua_Integer position) {
  Promise *promise = input->on;
  if (!promise->anchor && promise_pending(promise) && promise->traits & TAKES) {
    promise_push_input(L, input, position);
    pop_anchored(L, loop);
  }
  promise_leave(L, loop, input);
}

void promise_leave_inputs(lua_State *L, Loop *loop, Promise *promise) {
  lua_Integer position = 0;
  EACH_INPUT(input, L, promise) {
    position++;
    if (input->on) promise_leave_input(L, loop, input, position);
  }
}

/* Blocked main code has no anchor, and needs no visit. */
static void tell_waiter(lua_State *L, Loop *loop, Waiter *waiter) {
  Promise *owner = waiter->owner;
  if (!owner->anchor) {
    owner->kind->on_input(L, loop, waiter);
    return;
  }
  Visit visit = visit_begin(loop, owner);
  owner->kind->on_input(L, loop, waiter);
  visit_end(L, loop, owner, visit);
}

static void tell_waiters(lua_State *L, Loop *loop, Promise *promise) {
  for (Link *link; (link = list_pop(&promise->waiters));)
    tell_waiter(L, loop, CONTAINER_OF(link, Waiter, link));
  if (UNLIKELY(promise->state == REJECTED) && !promise->holders) failure_note(L, loop, promise);
}

/* Waking a task sets nothing else off, so it needs no visit. */
ALWAYS_INLINE void notify(lua_State *L, Loop *loop, Promise *promise, int index) {
  while (promise->waiters) {
    Waiter *waiter = CONTAINER_OF(promise->waiters, Waiter, link);
    if (waiter->owner->kind != &task_kind) break;
    list_remove(&promise->waiters, &waiter->link);
    promise_receive(promise);
    task_wake(loop, (Task *)waiter->owner);
  }
  if (!promise->waiters && (promise->state == FULFILLED || promise->flags & OBSERVED)) {
    promise_drop_anchor(L, loop, promise);
    return;
  }
  if (index)
    lua_pushvalue(L, index);
  else
    promise_push(L, promise);
  promise_visit(L, loop, tell_waiters);
}

/* Visits */

#define SLOTS_PER_VISIT 12

void promise_postpone(lua_State *L, Loop *loop, PromiseCallback *callback) {
  Visits *visits = &loop->visits;
  slot_push(L, loop, SLOT_POSTPONED);
  lua_insert(L, -2);
  lua_rawseti(L, -2, visits->postponed_end + 1);
  lua_pushinteger(L, (lua_Integer)(uintptr_t)callback);
  lua_rawseti(L, -2, visits->postponed_end + 2);
  lua_pop(L, 1);
  visits->postponed_end += 2;
}

/* Pushes the first postponed promise, and returns its callback. */
static PromiseCallback *take_postponed(lua_State *L, Loop *loop) {
  Visits *visits = &loop->visits;
  anchor_reserve(L, loop);
  slot_push(L, loop, SLOT_POSTPONED);
  lua_rawgeti(L, -1, ++visits->postponed_first);
  lua_pushboolean(L, false);
  lua_rawseti(L, -3, visits->postponed_first);
  lua_rawgeti(L, -2, ++visits->postponed_first);
  PromiseCallback *callback = (PromiseCallback *)(uintptr_t)lua_tointeger(L, -1);
  lua_pop(L, 1);
  lua_remove(L, -2);
  if (visits->postponed_first == visits->postponed_end)
    visits->postponed_first = visits->postponed_end = 0;
  return callback;
}

/* It does without visit_end, which would come back here for each of them. */
void visits_resume(lua_State *L, Loop *loop) {
  while (loop->visits.postponed_end && lua_checkstack(L, SLOTS_PER_VISIT)) {
    PromiseCallback *callback = take_postponed(L, loop);
    Promise *promise = pop_anchored(L, loop);
    Visit visit = visit_begin(loop, promise);
    callback(L, loop, promise);
    loop->visits.depth = 0;
    promise->flags = (promise->flags & ~VISITED) | visit.was_visited;
    promise_drop_anchor(L, loop, promise);
  }
}

void promise_visit(lua_State *L, Loop *loop, PromiseCallback *callback) {
  if (UNLIKELY(loop->visits.depth >= MAX_VISIT_DEPTH || !lua_checkstack(L, SLOTS_PER_VISIT))) {
    promise_postpone(L, loop, callback);
    return;
  }
  Promise *promise = pop_anchored(L, loop);
  Visit visit = visit_begin(loop, promise);
  callback(L, loop, promise);
  visit_end(L, loop, promise, visit);
}

/* A task that can still run ends by itself, once it is back in a list. */
static bool revive_task(Loop *loop, Task *task) {
  bool can_run = task->begun ? lua_status(task->co) == LUA_YIELD : link_in_use(&task->waiter.link);
  if (can_run && !link_in_use(&task->waiter.link)) {
    task->interrupted = true;
    task_wake(loop, task);
  }
  return can_run;
}

static void recover(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise_pending(promise)) {
    /* An input that it has left already may have been collected. */
    EACH_INPUT(input, L, promise) {
      if (link_in_use(&input->link)) promise_leave(L, loop, input);
    }
    tell_waiters(L, loop, promise);
    promise_reclaim(L, loop, promise);
  } else if (!is_task(promise) || !revive_task(loop, (Task *)promise)) {
    EACH_INPUT(input, L, promise) {
      if (!link_in_use(&input->link) || !(promise->traits & SUPERVISOR) || !is_task(input->on))
        continue;
      promise_push(L, input->on);
      promise_postpone(L, loop, input->on->kind->on_cancel);
    }
    lua_pushliteral(L, NO_MEMORY);
    promise_reject(L, loop, promise);
  }
}

/* A promise stays in the list until it has been dealt with, as memory may run out again. */
void visits_recover(lua_State *L, Loop *loop) {
  Visits *visits = &loop->visits;
  loop->spared_until = 0;
  while (visits->depth > 0) {
    int depth = visits->depth - 1;
    Promise *promise = visits->promises[depth];
    recover(L, loop, promise);
    uint16_t was_visited = 0;
    for (int i = 0; i < depth; i++) was_visited |= visits->promises[i] == promise ? VISITED : 0;
    visit_end(L, loop, promise, (Visit){depth, was_visited});
  }
  visits_resume(L, loop);
}

/* Outcomes */

/* Pops the outcome into the promise at `index`, which is absolute or -2. */
ALWAYS_INLINE void store_outcome(lua_State *L, const Promise *promise, int index) {
  if (UNLIKELY(promise->traits & SLIM)) {
    lua_pushvalue(L, index);
    lua_insert(L, -2);
    registry_store(L, &spare_values);
  } else {
    lua_setiuservalue(L, index, 1);
  }
}

void promise_push_outcome(lua_State *L, int index) {
  if (UNLIKELY(lua_getiuservalue(L, index, 1) == LUA_TNONE)) {
    lua_copy(L, index < 0 ? index - 1 : index, -1);
    registry_lookup(L, &spare_values);
  }
}

/* Whether it is an operation, and the task that started it is running. */
static bool is_at_call(const Loop *loop, const Promise *promise) {
  return !promise->kind->next_input && !(promise->traits & RESOLVABLE) && loop->running.task &&
         promise->starter == loop->running.task->promise.id;
}

/* What the outcome holds, if anything, is on top. `index` is 0 for an anchored promise. Its kind
 * may still need the first user value as it settles, so the outcome is stored after that. */
ALWAYS_INLINE void conclude(lua_State *L, Loop *loop, Promise *promise, int index,
                            PromiseState state, Shape shape) {
  const Kind *kind = promise->kind;
  if (IS_CHECKED) assert(!promise->anchor || !loop_in_finaliser(L, loop));
  if (UNLIKELY(state == REJECTED)) {
    promise_claim(promise);
    if (is_at_call(loop, promise)) promise->flags |= FAILED_AT_CALL;
  }
  promise->state = state;
  promise->shape = shape;
  promise->id = ++loop->serial;
  promise->flags |= PINNED; /* until the end, whatever its kind does */
  if (promise->flags & COUNTED) liveness_count(loop, promise);
  if (kind->next_input) promise_leave_inputs(L, loop, promise);
  if (kind->on_settle) kind->on_settle(L, loop, promise);

  if (shape != NO_VALUES || kind->next_input) {
    if (shape == NO_VALUES) lua_pushnil(L);
    if (index) {
      store_outcome(L, promise, index);
    } else {
      promise_push(L, promise);
      lua_pushvalue(L, -2);
      store_outcome(L, promise, -2);
      lua_pop(L, 2);
    }
  }
  promise->flags &= ~PINNED;
  notify(L, loop, promise, index);
}

bool promise_settle_at(lua_State *L, Loop *loop, Promise *promise, int index, PromiseState state,
                       int count) {
  if (UNLIKELY(!promise_pending(promise))) {
    lua_pop(L, count);
    return false;
  }
  if (count > 1) values_pack_opaque(L, count);
  conclude(L, loop, promise, index, state, count > 1 ? PACKED_VALUES : (Shape)count);
  return true;
}

bool promise_settle(lua_State *L, Loop *loop, Promise *promise, PromiseState state, int count) {
  return promise_settle_at(L, loop, promise, 0, state, count);
}

void promise_fulfil_one(lua_State *L, Loop *loop, Promise *promise, int index) {
  if (index <= 0) UNREACHABLE();
  conclude(L, loop, promise, index, FULFILLED, ONE_VALUE);
}

bool promise_fulfil_packed(lua_State *L, Loop *loop, Promise *promise) {
  conclude(L, loop, promise, 0, FULFILLED, PACKED_VALUES);
  return true;
}

bool promise_reject_quietly(lua_State *L, Loop *loop, Promise *promise) {
  if (promise_pending(promise)) promise->flags |= OBSERVED;
  return promise_reject(L, loop, promise);
}

void promise_forward(lua_State *L, Loop *loop, Promise *promise) {
  const Promise *source = lua_touserdata(L, -1);
  if (source->state == REJECTED) {
    trace_forward(L, promise);
    promise_note_failed_input(promise, source);
    if (promise->flags & FAILED_AT_CALL && promise->flags & CANCELLED) promise->flags |= OBSERVED;
    failure_observe(L, loop, -1);
  }
  if (source->shape != NO_VALUES) promise_push_outcome(L, -1);
  conclude(L, loop, promise, 0, source->state, source->shape);
  lua_pop(L, 1);
}

void promise_settle_like(lua_State *L, Loop *loop, Promise *promise) {
  promise_claim(lua_touserdata(L, -1));
  promise_forward(L, loop, promise);
}

int promise_push_values(lua_State *L, const Promise *promise, int index) {
  if (promise->shape == NO_VALUES) return 0;
  promise_push_outcome(L, index);
  return promise->shape == ONE_VALUE ? 1 : values_unpack(L);
}

void promise_push_first(lua_State *L, const Promise *promise, int index) {
  if (promise->shape == NO_VALUES) {
    lua_pushnil(L);
    return;
  }
  promise_push_outcome(L, index);
  if (promise->shape == PACKED_VALUES) values_unpack_first(L);
}
