#include "scheduler/combinators/supervisor.h"

void *supervisor_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values,
                     PromiseCallback *succeed) {
  loop_check_open(L, loop);
  Supervisor *supervisor = promise_new(L, loop, kind, size, user_values);
  *supervisor = (Supervisor){.promise = supervisor->promise, .succeed = succeed};
  context_capture(L, loop, -1);
  return supervisor;
}

void supervisor_add(lua_State *L, Loop *loop, Supervisor *supervisor, Child *child) {
  child->waiter = (Waiter){.owner = &supervisor->promise};
  list_append(&supervisor->children, &child->link);
  supervisor->count++;
  waiter_join(L, loop, &child->task.promise, &child->waiter);
}

void supervisor_start(lua_State *L, Loop *loop, const Supervisor *supervisor, Task *child) {
  if (supervisor->stopping)
    promise_reject_cancelled(L, loop, &child->promise);
  else
    task_start(L, loop, child);
}

/* The newest goes first, so that a group's body cleans up after its children. A child may end at
 * once and take others with it, so each moves to the front as its turn comes. */
void supervisor_stop(lua_State *L, Loop *loop, Supervisor *supervisor) {
  if (supervisor->stopping) return;
  supervisor->stopping = true;
  supervisor->busy++;
  for (lua_Integer left = supervisor->count; left > 0 && supervisor->children; left--) {
    supervisor->children = supervisor->children->previous;
    promise_push(L, &CONTAINER_OF(supervisor->children, Child, link)->task.promise);
    promise_cancel(L, loop, -1);
    lua_pop(L, 1);
  }
  supervisor->busy--;
}

static void spread_cancellation(lua_State *L, Loop *loop, Supervisor *supervisor) {
  supervisor->promise.flags |= CANCELLED;
  supervisor_stop(L, loop, supervisor);
}

/* The supervisor, the child and its error are on the stack. */
static void note_failure(lua_State *L, Loop *loop, Supervisor *supervisor) {
  if (!supervisor->failed) {
    failure_observe(L, loop, -2);
    supervisor->failed = true;
    user_value_copy(L, -3, FIRST_FAILURE, -2);
    supervisor_stop(L, loop, supervisor);
    return;
  }
  /* A child that only passes the first failure on is no news. */
  lua_getiuservalue(L, -3, FIRST_FAILURE);
  promise_push_first(L, lua_touserdata(L, -1), -1);
  bool same = lua_rawequal(L, -1, -3) && !trace_raised_here(L, -4);
  lua_pop(L, 2);
  if (same) failure_observe(L, loop, -2);
}

void supervisor_remove(lua_State *L, Loop *loop, Child *child, bool cancellation_spreads) {
  Supervisor *supervisor = (Supervisor *)child->waiter.owner;
  Promise *promise = &child->task.promise;
  list_remove(&supervisor->children, &child->link);
  supervisor->count--;
  if (promise->state != REJECTED) return;
  promise_push(L, &supervisor->promise);
  promise_push(L, promise);
  promise_push_first(L, promise, -1);
  if (!error_is_cancellation(L, loop, -1))
    note_failure(L, loop, supervisor);
  else if (cancellation_spreads && !supervisor->stopping)
    spread_cancellation(L, loop, supervisor);
  lua_pop(L, 3);
}

void supervisor_review(lua_State *L, Loop *loop, Supervisor *supervisor) {
  Promise *promise = &supervisor->promise;
  if (supervisor->children || supervisor->busy || !promise_pending(promise)) return;
  if (supervisor->failed) {
    promise_push_user_value(L, promise, FIRST_FAILURE);
    promise_settle_like(L, loop, promise);
  } else if (promise->flags & CANCELLED) {
    promise_reject_cancelled(L, loop, promise);
  } else {
    supervisor->succeed(L, loop, promise);
  }
}

void supervisor_cancel(lua_State *L, Loop *loop, Promise *promise) {
  spread_cancellation(L, loop, (Supervisor *)promise);
  supervisor_review(L, loop, (Supervisor *)promise);
}

Waiter *supervisor_inputs(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  List children = ((Supervisor *)promise)->children;
  Link *next = previous ? list_after(children, &child_of(previous)->link) : children;
  return next ? &CONTAINER_OF(next, Child, link)->waiter : NULL;
}
