/* Cancellation, and how it passes down from a promise to what that promise waits for. */
#include "scheduler/diagnostics/diagnostics.h"

void error_push_cancellation(lua_State *L, const Loop *loop) { slot_push(L, loop, SLOT_CANCELLED); }

static const RegistryKey own_cancellations = {"k"};

void error_push_own_cancellation(lua_State *L) {
  error_push(L, "cancelled", "cancelled");
  lua_pushvalue(L, -1);
  lua_pushboolean(L, true);
  registry_store(L, &own_cancellations);
}

bool error_is_cancellation(lua_State *L, const Loop *loop, int index) {
  slot_push(L, loop, SLOT_CANCELLED);
  bool same = lua_rawequal(L, -1, index < 0 ? index - 1 : index);
  lua_pop(L, 1);
  if (same || !lua_istable(L, index)) return same;
  bool is_own = registry_lookup_at(L, lua_absindex(L, index), &own_cancellations) != LUA_TNIL;
  lua_pop(L, 1);
  return is_own;
}

void promise_share(Promise *promise) { promise->flags |= SHARED; }

void promise_reject_cancelled(lua_State *L, Loop *loop, Promise *promise) {
  slot_push(L, loop, SLOT_CANCELLED);
  promise_reject(L, loop, promise);
}

static void cancel(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise_pending(promise)) return;
  if (promise->kind->on_cancel) {
    promise->kind->on_cancel(L, loop, promise);
    return;
  }
  if (promise->kind->next_input) cancel_inputs(L, loop, promise);
  promise_reject_cancelled(L, loop, promise);
}

void promise_cancel(lua_State *L, Loop *loop, int index) {
  lua_pushvalue(L, index);
  promise_visit(L, loop, cancel);
}

static bool is_waited_for(const Promise *promise) {
  LIST_EACH(link, promise->waiters) {
    if (!(CONTAINER_OF(link, Waiter, link)->owner->traits & SUPERVISOR)) return true;
  }
  return false;
}

bool task_is_stopping(const Task *task) {
  return task->promise.flags & CANCELLED || task->limit_expired;
}

bool promise_delays_stopping(const Promise *promise) {
  LIST_EACH(link, promise->waiters) {
    const Promise *owner = CONTAINER_OF(link, Waiter, link)->owner;
    if (owner->kind == &task_kind ? task_is_stopping((const Task *)owner)
                                  : owner->flags & CANCELLED)
      return true;
  }
  return false;
}

static void cancel_if_abandoned(lua_State *L, Loop *loop, Promise *promise) {
  /* Had the operation been pending, cancellation would have ended it with no report. */
  if (promise->state == REJECTED && promise->flags & FAILED_AT_CALL) {
    promise_push(L, promise);
    failure_observe(L, loop, -1);
    lua_pop(L, 1);
  }
  if (!promise_pending(promise) || promise->traits & PASSIVE || promise->flags & SHARED ||
      is_waited_for(promise))
    return;
  /* Whoever would have tolerated its failure has gone, and that of its clean-up is news. */
  promise->flags &= ~OBSERVED;
  cancel(L, loop, promise);
}

void cancel_pass_down(lua_State *L, Loop *loop, uint64_t author) {
  const Promise *promise = lua_touserdata(L, -1);
  if (promise->starter == author && promise_is_newer(promise, loop->spared_until))
    promise_visit(L, loop, cancel_if_abandoned);
  else
    lua_pop(L, 1);
}

void cancel_inputs(lua_State *L, Loop *loop, Promise *promise) {
  lua_Integer position = 0;
  EACH_INPUT(input, L, promise) {
    position++;
    if (!input->on) continue;
    promise_push_input(L, input, position);
    promise_leave_input(L, loop, input, position);
    input->on = NULL;
    cancel_pass_down(L, loop, promise_author(promise));
    if (!promise_pending(promise)) return;
  }
}
