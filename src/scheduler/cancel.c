#include "scheduler/cancel.h"

void cancel_reject(lua_State *L, Loop *loop, Promise *promise) {
  loop_push(L, loop, KEPT_CANCELLED);
  promise_reject(L, loop, promise);
}

static void cancel(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise_pending(promise)) return;
  if (promise->kind->cancel) {
    promise->kind->cancel(L, loop, promise);
    return;
  }
  if (promise->kind->inputs) cancel_inputs(L, loop, promise);
  cancel_reject(L, loop, promise);
}

void promise_cancel(lua_State *L, Loop *loop, int index) {
  lua_pushvalue(L, index);
  promise_visit(L, loop, cancel);
}

static void cancel_if_abandoned(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->waiters || promise->flags & (SETTLED | PASSIVE | SHARED)) return;
  /* Whoever combined it has gone, and would miss a failure of its clean-up. */
  promise->flags &= ~OBSERVED;
  cancel(L, loop, promise);
}

void cancel_pass_down(lua_State *L, Loop *loop, uint32_t author) {
  const Promise *promise = lua_touserdata(L, -1);
  if (promise->starter == author)
    promise_visit(L, loop, cancel_if_abandoned);
  else
    lua_pop(L, 1);
}

static void push_input(lua_State *L, const Waiter *input, size_t position) {
  if (input->on->anchor) {
    promise_push(L, input->on);
    return;
  }
  promise_push(L, input->owner);
  if (lua_getiuservalue(L, -1, 1) == LUA_TTABLE) {
    lua_rawgeti(L, -1, (lua_Integer)position + 1);
    lua_replace(L, -2);
  }
  lua_replace(L, -2);
}

void cancel_inputs(lua_State *L, Loop *loop, Promise *promise) {
  size_t count;
  Waiter *inputs = promise->kind->inputs(L, promise, &count);
  for (size_t i = 0; i < count && promise_pending(promise); i++) {
    if (!inputs[i].on) continue;
    push_input(L, &inputs[i], i);
    promise_leave(L, loop, &inputs[i]);
    inputs[i].on = NULL;
    cancel_pass_down(L, loop, promise_author(promise));
  }
}
