#include "scheduler/core/promise_api.h"

#include "scheduler/core/adopt.h"
#include "scheduler/core/await.h"
#include "scheduler/core/cancel.h"
#include "scheduler/core/chain.h"
#include "scheduler/core/liveness.h"
#include "scheduler/diagnostics/trace.h"

static const Kind plain_kind = {.name = "promise", .flags = PASSIVE | RESOLVABLE};

Promise *promise_new_plain(lua_State *L, Loop *loop) {
  return promise_new(L, loop, &plain_kind, sizeof(Promise), 1);
}

void promise_wrap(lua_State *L, Loop *loop, unsigned state) {
  Promise *promise = promise_new_plain(L, loop);
  lua_insert(L, -2);
  int index = lua_gettop(L) - 1;
  if (state == REJECTED) trace_rejection(L, loop, index, index + 1);
  promise_settle(L, loop, promise, index, state, 1);
}

FLATTEN static int new_promise(lua_State *L) {
  promise_new_plain(L, loop_enter(L));
  return 1;
}

static int is_observed(lua_State *L) {
  lua_pushboolean(L, (promise_check(L, loop_enter(L), 1)->flags & OBSERVED) != 0);
  return 1;
}

static int is_promise(lua_State *L) {
  lua_pushboolean(L, promise_is_evident(L, loop_of(L), 1));
  return 1;
}

/* Whether Lua code can settle it now. Raises if it never could. */
static bool open_to_settling(lua_State *L, const Promise *promise) {
  if ((promise->flags & (RESOLVABLE | SETTLED)) == RESOLVABLE) return true;
  if (promise_pending(promise) && promise->kind != &follower_kind)
    luaL_error(L, "the promise of a %s settles by itself; cancel it to end it early",
               promise->kind->name);
  return false;
}

static void check_adoption(lua_State *L, const Promise *promise) {
  luaL_argcheck(L, !lua_rawequal(L, 1, 2), 2, "a promise cannot be resolved with itself");
  luaL_argcheck(L, !(promise->flags & SLIM), 2, "a sleep cannot adopt a promise");
}

FLATTEN static int resolve(lua_State *L) {
  Loop *loop = loop_enter(L);
  Promise *promise = promise_check(L, loop, 1);
  bool open = open_to_settling(L, promise);
  int count = lua_gettop(L) - 1;
  if (open && count != 1) {
    open = promise_settle(L, loop, promise, 1, FULFILLED, count);
  } else if (open && UNLIKELY(promise_is_evident(L, loop, 2))) {
    check_adoption(L, promise);
    promise_adopt(L, loop, promise, 1);
  } else if (open) {
    promise_fulfil_one(L, loop, promise, 1);
  }
  lua_pushboolean(L, open);
  return 1;
}

static int reject(lua_State *L) {
  Loop *loop = loop_enter(L);
  Promise *promise = promise_check(L, loop, 1);
  lua_settop(L, 2);
  if (open_to_settling(L, promise)) trace_rejection(L, loop, 1, 2);
  lua_pushboolean(L,
                  open_to_settling(L, promise) && promise_settle(L, loop, promise, 1, REJECTED, 1));
  return 1;
}

static int cancel(lua_State *L) {
  Loop *loop = loop_enter(L);
  lua_pushboolean(L, promise_pending(promise_check(L, loop, 1)));
  promise_cancel(L, loop, 1);
  return 1;
}

static const char *state_name(const Promise *promise) {
  return promise->flags & FULFILLED  ? "fulfilled"
         : promise->flags & REJECTED ? "rejected"
                                     : "pending";
}

static int state(lua_State *L) {
  Loop *loop = loop_enter(L);
  Promise *promise = promise_check(L, loop, 1);
  if (promise_pending(promise) && promise->kind->on_poll) {
    lua_pushvalue(L, 1);
    promise_visit(L, loop, promise->kind->on_poll);
  }
  promise_claim(promise);
  lua_pushstring(L, state_name(promise));
  return 1;
}

static int shared(lua_State *L) {
  promise_check(L, loop_enter(L), 1)->flags |= SHARED;
  lua_settop(L, 1);
  return 1;
}

static int unref(lua_State *L) {
  Loop *loop = loop_enter(L);
  promise_check(L, loop, 1);
  liveness_unref(L, loop, 1);
  lua_settop(L, 1);
  return 1;
}

static int promise_tostring(lua_State *L) {
  const Promise *promise = promise_check(L, loop_of(L), 1);
  lua_pushfstring(L, "promise (%s): %p", state_name(promise), (const void *)promise);
  return 1;
}

static int misuse(lua_State *L) {
  return luaL_error(L, "this is a promise, not its result: await it first");
}

static void set_misuses(lua_State *L) {
  static const char *const events[] = {"__newindex", "__len", "__pairs", "__call", "__concat",
                                       "__add",      "__sub", "__mul",   "__div",  "__idiv",
                                       "__mod",      "__pow", "__unm",   "__lt",   "__le"};
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    lua_pushcfunction(L, misuse);
    lua_setfield(L, -2, events[i]);
  }
}

/* A method is found by two table look-ups; only other keys reach `misuse`. */
static void push_methods(lua_State *L, Loop *loop) {
  static const luaL_Reg methods[] = {
      {"await", await_value}, {"resolve", resolve}, {"reject", reject}, {"cancel", cancel},
      {"state", state},       {"shared", shared},   {"unref", unref},   {NULL, NULL}};
  lua_newtable(L);
  loop_register(L, loop, methods);
  loop_register(L, loop, chain_methods);
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, misuse);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
}

void promise_api_init(lua_State *L, Loop *loop) {
  lua_newtable(L);
  set_misuses(L);
  push_methods(L, loop);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "methods"); /* for evloop's own Lua code */
  lua_setfield(L, -2, "__index");
  loop_push_function(L, loop, promise_tostring);
  lua_setfield(L, -2, "__tostring");
  lua_pushliteral(L, "promise");
  lua_setfield(L, -2, "__name");
  loop->promise_metatable = lua_topointer(L, -1);
  slot_set(L, loop, SLOT_PROMISE_METATABLE);
  promise_new_plain(L, loop)->flags |= FULFILLED;
  slot_set(L, loop, SLOT_DONE);
}

const luaL_Reg promise_functions[] = {{"promise", new_promise},     {"is_promise", is_promise},
                                      {"is_observed", is_observed}, {"resolve", resolve},
                                      {"reject", reject},           {NULL, NULL}};
