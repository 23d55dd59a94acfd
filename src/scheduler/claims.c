#include "scheduler/claims.h"

#include "scheduler/census.h"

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

/* Pushes a list of all that is recalled beneath the promise. Only takers stay RECALLED. */
static void push_recalled(lua_State *L, Loop *loop, const Promise *promise) {
  lua_newtable(L);
  int list = lua_gettop(L);
  promise_push(L, promise);
  list_inputs(L, loop, list);
  lua_pop(L, 1);
  for (lua_Integer i = 1; lua_rawgeti(L, list, i) != LUA_TNIL; i++) {
    Promise *recalled = lua_touserdata(L, -1);
    if (recalled->kind->inputs && recalled->flags & RECALLED) {
      list_inputs(L, loop, list);
      reopen(L, recalled);
    }
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

/* The last to have been taken goes back first, so that each source is in its old order again. */
void claims_give_back(lua_State *L, Loop *loop, Promise *promise) {
  push_recalled(L, loop, promise);
  census_sort(L);
  for (lua_Integer i = (lua_Integer)lua_rawlen(L, -1); i > 0; i--) {
    lua_rawgeti(L, -1, i);
    const Promise *taker = lua_touserdata(L, -1);
    if (taker->kind->give_back)
      promise_visit(L, loop, taker->kind->give_back);
    else
      lua_pop(L, 1);
  }
  lua_pop(L, 1);
}
