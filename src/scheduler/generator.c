#include "scheduler/generator.h"

#include "scheduler/await.h"

#include <lualib.h>

#define PARKED_MESSAGE "a coroutine that is waiting in await"

/* A coroutine is parked if it is suspended in one of the module's functions: nothing else of ours
 * yields. */
static bool find_parking(const Loop *loop, lua_State *co, lua_Debug *frame) {
  if (lua_status(co) != LUA_YIELD || !lua_getstack(co, 0, frame) || !lua_checkstack(co, 2))
    return false;
  lua_getinfo(co, "f", frame);
  bool parked = loop_owns_function(co, loop, -1);
  lua_pop(co, 1);
  return parked;
}

static bool is_parked(const Loop *loop, lua_State *co) {
  lua_Debug frame;
  return find_parking(loop, co, &frame);
}

lua_State *generator_inside(const Loop *loop, lua_State *co) {
  lua_Debug frame;
  if (!find_parking(loop, co, &frame) || !lua_getlocal(co, &frame, 1)) return NULL;
  lua_State *inner = lua_tothread(co, -1);
  lua_pop(co, 1);
  return inner;
}

/* Resuming. The coroutine is at index 1 throughout. A function made by `wrap` differs from `resume`
 * in having that coroutine as its second upvalue, and in how it returns. */

static bool wrapped(lua_State *L) { return lua_type(L, lua_upvalueindex(2)) == LUA_TTHREAD; }

/* The error is on top. */
static int fail(lua_State *L, lua_State *co) {
  if (!wrapped(L)) {
    lua_pushboolean(L, false);
    lua_insert(L, -2);
    return 2;
  }
  int status = lua_status(co);
  if (status != LUA_OK && status != LUA_YIELD && lua_gettop(co) > 0) {
    status = lua_resetthread(co);
    lua_xmove(co, L, 1);
  }
  if (status != LUA_ERRMEM && lua_type(L, -1) == LUA_TSTRING) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static int refuse(lua_State *L, lua_State *co, const char *reason) {
  lua_pushstring(L, reason);
  return fail(L, co);
}

static int succeed(lua_State *L, lua_State *co, int count) {
  if (!lua_checkstack(L, count + 1)) {
    lua_pop(co, count);
    return refuse(L, co, "too many results to resume");
  }
  bool with_flag = !wrapped(L);
  if (with_flag) lua_pushboolean(L, true);
  lua_xmove(co, L, count);
  return count + with_flag;
}

static int unpark(lua_State *L, int status, lua_KContext task);

static int transfer(lua_State *L, Loop *loop, lua_State *co, int count) {
  lua_State *leaf = loop->leaf;
  bool passes_through = await_suspends(L, loop);
  if (passes_through) loop->leaf = co;
  if (!loop->current && loop->driver.follow) loop->driver.follow(L, loop, 1);
  int status = lua_resume(co, L, count, &count);
  loop->leaf = leaf;
  if (!loop->current && loop->driver.follow) loop->driver.follow(L, loop, 0);

  if (status != LUA_OK && status != LUA_YIELD) {
    lua_xmove(co, L, 1);
    return fail(L, co);
  }
  if (passes_through && loop->current->phase != TASK_RUNNING)
    return lua_yieldk(L, 0, (lua_KContext)loop->current, unpark);
  return succeed(L, co, count);
}

static int unpark(lua_State *L, int status, lua_KContext task) {
  (void)status;
  Loop *loop = loop_of(L);
  if (!await_resumed_properly(L, loop, (Task *)task)) return lua_yieldk(L, 0, task, unpark);
  return transfer(L, loop, lua_tothread(L, 1), 0);
}

static lua_State *check_coroutine(lua_State *L) {
  lua_State *co = lua_tothread(L, 1);
  luaL_argexpected(L, co, 1, "coroutine");
  return co;
}

static int resume(lua_State *L) {
  Loop *loop = loop_of(L);
  lua_State *co = check_coroutine(L);
  int count = lua_gettop(L) - 1;
  if (is_parked(loop, co)) return refuse(L, co, "cannot resume " PARKED_MESSAGE);
  if (!lua_checkstack(co, count)) return refuse(L, co, "too many arguments to resume");
  lua_xmove(L, co, count);
  return transfer(L, loop, co, count);
}

static int resume_wrapped(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  return resume(L);
}

static int wrap(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_State *co = lua_newthread(L);
  lua_pushvalue(L, 1);
  lua_xmove(L, co, 1);
  lua_pushcclosure(L, resume_wrapped, 2);
  return 1;
}

/* These two have the stock function as their second upvalue. */

static int call_stock(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(2))(L); }

static bool argument_is_parked(lua_State *L) {
  return lua_isthread(L, 1) && is_parked(loop_of(L), lua_tothread(L, 1));
}

static int status_of(lua_State *L) {
  if (!argument_is_parked(L)) return call_stock(L);
  lua_pushliteral(L, "normal");
  return 1;
}

static int close_coroutine(lua_State *L) {
  if (argument_is_parked(L)) return luaL_error(L, "cannot close " PARKED_MESSAGE);
  return call_stock(L);
}

static void replace_stock(lua_State *L, Loop *loop, const char *name, lua_CFunction function) {
  loop_push(L, loop, KEPT_LOOP);
  lua_getfield(L, -2, name);
  lua_pushcclosure(L, function, 2);
  lua_setfield(L, -2, name);
}

void generator_push_library(lua_State *L, Loop *loop) {
  static const luaL_Reg functions[] = {{"resume", resume}, {"wrap", wrap}, {NULL, NULL}};
  lua_pushcfunction(L, luaopen_coroutine);
  lua_call(L, 0, 1);
  replace_stock(L, loop, "status", status_of);
  replace_stock(L, loop, "close", close_coroutine);
  loop_register(L, loop, functions);
}
