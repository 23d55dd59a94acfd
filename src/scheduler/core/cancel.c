#include "scheduler/core/cancel.h"

void cancel_reject(lua_State *L, Loop *loop, Promise *promise) {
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
  cancel_reject(L, loop, promise);
}

void promise_cancel(lua_State *L, Loop *loop, int index) {
  lua_pushvalue(L, index);
  promise_visit(L, loop, cancel);
}

static bool is_waited_for(const Promise *promise) {
  LIST_EACH(link, promise->waiters) {
    if (!(CONTAINER_OF(link, Waiter, link)->owner->flags & SUPERVISOR)) return true;
  }
  return false;
}

static void cancel_if_abandoned(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->flags & (SETTLED | PASSIVE | SHARED) || is_waited_for(promise)) return;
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

static void push_input(lua_State *L, const Waiter *input, lua_Integer position) {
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

void cancel_inputs(lua_State *L, Loop *loop, Promise *promise) {
  lua_Integer position = 0;
  EACH_INPUT(input, L, promise) {
    position++;
    if (!input->on) continue;
    push_input(L, input, position);
    promise_leave(L, loop, input);
    input->on = NULL;
    cancel_pass_down(L, loop, promise_author(promise));
    if (!promise_pending(promise)) return;
  }
}
