/* Promises as Lua code sees them: the metatable, the methods and the plain promise. */
#include "scheduler/diagnostics/diagnostics.h"

static const Kind plain_kind = {.name = "promise", .traits = PASSIVE | RESOLVABLE};

Promise *promise_new_plain(lua_State *L, Loop *loop) {
  return promise_create(L, loop, &plain_kind, sizeof(Promise), 1, SLOT_PROMISE_METATABLE);
}

void promise_push_done(lua_State *L, const Loop *loop) { slot_push(L, loop, SLOT_DONE); }

void promise_wrap(lua_State *L, Loop *loop, PromiseState state) {
  Promise *promise = promise_new_plain(L, loop);
  lua_insert(L, -2);
  int index = lua_gettop(L) - 1;
  if (state == REJECTED) {
    promise->flags |= FAILED_AT_CALL;
    trace_rejection(L, loop, index, index + 1);
  }
  promise_settle_at(L, loop, promise, index, state, 1);
}

FLATTEN static int new_promise(lua_State *L, Loop *loop) {
  promise_new_plain(L, loop);
  return 1;
}

static int is_observed(lua_State *L, Loop *loop) {
  lua_pushboolean(L, (promise_check(L, loop, 1)->flags & OBSERVED) != 0);
  return 1;
}

static int is_promise(lua_State *L, Loop *loop) {
  lua_pushboolean(L, promise_is_evident(L, loop, 1));
  return 1;
}

/* Whether Lua code can settle it now. Raises if it never could. */
static bool open_to_settling(lua_State *L, const Promise *promise) {
  if (promise->traits & RESOLVABLE && promise_pending(promise)) return true;
  if (promise_pending(promise) && !promise_is_adopting(promise))
    luaL_error(L, "the promise of a %s settles by itself; cancel it to end it early",
               promise->kind->name);
  return false;
}

static void check_adoption(lua_State *L, const Promise *promise) {
  luaL_argcheck(L, !lua_rawequal(L, 1, 2), 2, "a promise cannot be resolved with itself");
  luaL_argcheck(L, !(promise->traits & SLIM), 2, "a sleep cannot adopt a promise");
}

FLATTEN static int resolve(lua_State *L, Loop *loop) {
  Promise *promise = promise_check(L, loop, 1);
  bool open = open_to_settling(L, promise);
  int count = lua_gettop(L) - 1;
  if (open && count != 1) {
    open = promise_settle_at(L, loop, promise, 1, FULFILLED, count);
  } else if (open && UNLIKELY(promise_is_evident(L, loop, 2))) {
    check_adoption(L, promise);
    promise_adopt(L, loop, promise, 1);
  } else if (open) {
    promise_fulfil_one(L, loop, promise, 1);
  }
  lua_pushboolean(L, open);
  return 1;
}

static int reject(lua_State *L, Loop *loop) {
  Promise *promise = promise_check(L, loop, 1);
  lua_settop(L, 2);
  bool open = open_to_settling(L, promise);
  if (open) trace_rejection(L, loop, 1, 2);
  lua_pushboolean(L, open && promise_settle_at(L, loop, promise, 1, REJECTED, 1));
  return 1;
}

static int cancel(lua_State *L, Loop *loop) {
  lua_pushboolean(L, promise_pending(promise_check(L, loop, 1)));
  promise_cancel(L, loop, 1);
  return 1;
}

static const char *const state_names[] = {
    [PENDING] = "pending", [FULFILLED] = "fulfilled", [REJECTED] = "rejected"};

/* In a visit of its own, so that the outcome is claimed before anything could give it back. */
static void poll_and_claim(lua_State *L, Loop *loop, Promise *promise) {
  if (promise_pending(promise)) promise->kind->on_poll(L, loop, promise);
  if (!promise_pending(promise)) promise_claim(promise);
}

static int state(lua_State *L, Loop *loop) {
  Promise *promise = promise_check(L, loop, 1);
  if (promise_pending(promise) && promise->kind->on_poll && !loop_in_finaliser(L, loop)) {
    lua_pushvalue(L, 1);
    promise_visit(L, loop, poll_and_claim);
  }
  if (!promise_pending(promise)) promise_claim(promise);
  lua_pushstring(L, state_names[promise->state]);
  return 1;
}

static int shared(lua_State *L, Loop *loop) {
  promise_check(L, loop, 1)->flags |= SHARED;
  lua_settop(L, 1);
  return 1;
}

static int unref(lua_State *L, Loop *loop) {
  promise_unref(L, loop, promise_check(L, loop, 1));
  lua_settop(L, 1);
  return 1;
}

static int promise_tostring(lua_State *L, Loop *loop) {
  const Promise *promise = promise_check(L, loop, 1);
  lua_pushfstring(L, "promise (%s): %p", state_names[promise->state], (const void *)promise);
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
  static const Function methods[] = {{"resolve", resolve, MUTATES},
                                     {"reject", reject, MUTATES},
                                     {"cancel", cancel, MUTATES},
                                     {"state", state, READS},
                                     {"shared", shared, MUTATES},
                                     {"unref", unref, MUTATES},
                                     {0}};
  lua_newtable(L);
  loop_register(L, loop, methods);
  loop_register(L, loop, chain_methods);
  slot_push(L, loop, SLOT_AWAIT);
  lua_setfield(L, -2, "await");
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
  loop_push_function(L, loop, promise_tostring, ALWAYS, 0);
  lua_setfield(L, -2, "__tostring");
  table_set_string(L, "__name", "promise");
  loop->promise_metatable = lua_topointer(L, -1);
  slot_set(L, loop, SLOT_PROMISE_METATABLE);
  promise_new_plain(L, loop)->state = FULFILLED;
  slot_set(L, loop, SLOT_DONE);
}

INTERNAL const Function promise_functions[] = {
    {"promise", new_promise, READS},     {"is_promise", is_promise, ALWAYS},
    {"is_observed", is_observed, READS}, {"resolve", resolve, MUTATES},
    {"reject", reject, MUTATES},         {0}};
