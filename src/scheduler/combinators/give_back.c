#include "scheduler/combinators/give_back.h"

#include "scheduler/core/wait_queue.h"
#include "scheduler/diagnostics/pending_list.h"

/* Pops an input of `promise`, and adds it to the list at `list` if it is to be given back. One that
 * settled later than `promise` lost its race, and is on loan to somebody else. */
static void consider(lua_State *L, Loop *loop, int list, const Promise *promise) {
  Promise *input = promise_test(L, loop, -1);
  if (input && input->flags & FORWARDED && promise->flags & RECALLED &&
      promise_older(input, promise))
    claim_recall(input);
  if (input && input->flags & RECALLED)
    lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1);
  else
    lua_pop(L, 1);
}

/* For the combinator or time-out on top. */
static void list_inputs(lua_State *L, Loop *loop, int list) {
  Promise *promise = lua_touserdata(L, -1);
  if (lua_getiuservalue(L, -1, LASTING_INPUTS) != LUA_TTABLE) {
    consider(L, loop, list, promise);
    return;
  }
  lua_Integer position = 0;
  EACH_INPUT(input, L, promise) {
    lua_rawgeti(L, -1, ++position);
    consider(L, loop, list, promise);
  }
  lua_pop(L, 1);
}

static void reopen(lua_State *L, Promise *promise) {
  promise->flags &= ~(OUTCOME | RECALLED);
  lua_getiuservalue(L, -1, LASTING_INPUTS);
  lua_setiuservalue(L, -2, 1);
}

/* Pushes a list of all that is recalled beneath the promises in SLOT_RECALLERS, which it empties.
 * Only requests stay RECALLED. */
static void push_recalled(lua_State *L, Loop *loop) {
  lua_newtable(L);
  int list = lua_gettop(L);
  lua_newtable(L);
  slot_push(L, loop, SLOT_RECALLERS);
  lua_insert(L, -2);
  slot_set(L, loop, SLOT_RECALLERS);
  for (lua_Integer i = 1; lua_rawgeti(L, list + 1, i) != LUA_TNIL; i++) {
    list_inputs(L, loop, list);
    lua_pop(L, 1);
  }
  lua_settop(L, list);
  for (lua_Integer i = 1; lua_rawgeti(L, list, i) != LUA_TNIL; i++) {
    Promise *recalled = lua_touserdata(L, -1);
    if (recalled->kind->next_input && recalled->flags & RECALLED) {
      list_inputs(L, loop, list);
      reopen(L, recalled);
    }
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

/* For the list on top, from its end. */
static void visit_takers(lua_State *L, Loop *loop, PromiseCallback *hook) {
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0; i--) {
    lua_rawgeti(L, -1, i);
    const Promise *recalled = lua_touserdata(L, -1);
    if (recalled->kind->next_input)
      lua_pop(L, 1);
    else
      promise_visit(L, loop, hook);
  }
}

static PromiseCallback give_back;

static void postpone_giving_back(lua_State *L, Loop *loop, const Promise *promise) {
  promise_push(L, promise);
  promise_postpone(L, loop, give_back);
  loop->will_give_back = true;
}

/* It waits for every other visit, which may recall more. Then the last to have been taken goes back
 * first, and nobody is served until each source is in its old order again. */
static void give_back(lua_State *L, Loop *loop, Promise *promise) {
  loop->will_give_back = false;
  if (loop->postponed_end) {
    postpone_giving_back(L, loop, promise);
    return;
  }
  push_recalled(L, loop);
  pending_list_sort(L);
  visit_takers(L, loop, request_give_back);
  visit_takers(L, loop, request_serve_line);
  lua_pop(L, 1);
}

void claims_give_back_soon(lua_State *L, Loop *loop, Promise *promise) {
  slot_push(L, loop, SLOT_RECALLERS);
  promise_push(L, promise);
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  lua_pop(L, 1);
  /* An error may have dropped the visit, and left the mark behind. */
  if (!loop->will_give_back || !loop->postponed_end) postpone_giving_back(L, loop, promise);
}
