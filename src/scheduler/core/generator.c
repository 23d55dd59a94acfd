#include "scheduler/core/generator.h"

#include "scheduler/core/await.h"
#include "scheduler/diagnostics/internal_code.h"

#include <lualib.h>

#define PARKED_MESSAGE "a coroutine that is waiting in await"

/* A coroutine is parked if it is suspended in one of the module's functions: nothing else of ours
 * yields. */
static bool find_parking(const Loop *loop, lua_State *co, lua_Debug *frame) {
  if (lua_status(co) != LUA_YIELD || !lua_getstack(co, 0, frame) || !lua_checkstack(co, 2))
    return false;
  lua_getinfo(co, "f", frame);
  bool parked = is_internal_function(co, loop, -1);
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
static int fail(lua_State *L) {
  if (!wrapped(L)) {
    lua_pushboolean(L, false);
    lua_insert(L, -2);
    return 2;
  }
  if (lua_type(L, -1) == LUA_TSTRING && lua_status(lua_tothread(L, 1)) != LUA_ERRMEM) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static int refuse(lua_State *L, const char *reason) {
  lua_pushstring(L, reason);
  return fail(L);
}

static int succeed(lua_State *L, lua_State *co, int count) {
  if (!lua_checkstack(L, count + 1)) {
    lua_pop(co, count);
    return refuse(L, "too many results to resume");
  }
  bool with_flag = !wrapped(L);
  if (with_flag) lua_pushboolean(L, true);
  lua_xmove(co, L, count);
  return count + with_flag;
}

/* A generator takes the shields that it is inside with it when it yields, and brings them back. */

static void take_shields_away(lua_State *L, Loop *loop, int outside) {
  int share = loop->current->shields - outside;
  loop->current->shields = (uint16_t)outside;
  loop->has_shield_shares = true;
  lua_pushvalue(L, 1);
  lua_pushinteger(L, share > 0 ? share : 0);
  slot_store(L, loop, SLOT_SHIELD_SHARES);
}

static void bring_shields_back(lua_State *L, Loop *loop) {
  lua_pushvalue(L, 1);
  if (slot_lookup(L, loop, SLOT_SHIELD_SHARES) == LUA_TNUMBER) {
    loop->current->shields += (uint16_t)lua_tointeger(L, -1);
    lua_pushvalue(L, 1);
    lua_pushnil(L);
    slot_store(L, loop, SLOT_SHIELD_SHARES);
  }
  lua_pop(L, 1);
}

static int unpark(lua_State *L, int status, lua_KContext shields);

/* `shields` is the number that the task is inside, apart from the generator's. */
static int transfer(lua_State *L, Loop *loop, lua_State *co, int count, int shields) {
  Task *task = loop->current;
  lua_State *leaf = loop->leaf;
  bool passes_through = task && await_suspends(L, loop);
  if (passes_through) loop->leaf = co;
  lua_State *outer = generator_enter(loop, co);
  int status = lua_resume(co, L, count, &count);
  generator_leave(loop, co, outer);
  loop->leaf = leaf;

  if (passes_through && status == LUA_YIELD && task->phase != TASK_RUNNING)
    return lua_yieldk(L, 0, shields, unpark);
  if (task && task->shields != shields) take_shields_away(L, loop, shields);
  if (status == LUA_OK || status == LUA_YIELD) return succeed(L, co, count);
  lua_xmove(co, L, 1);
  return fail(L);
}

static int unpark(lua_State *L, int status, lua_KContext shields) {
  (void)status;
  Loop *loop = loop_of(L);
  if (!await_resumed_properly(L, loop)) return lua_yieldk(L, 0, shields, unpark);
  return transfer(L, loop, lua_tothread(L, 1), 0, (int)shields);
}

static lua_State *check_coroutine(lua_State *L) {
  lua_State *co = lua_tothread(L, 1);
  luaL_argexpected(L, co, 1, "thread");
  return co;
}

static int resume(lua_State *L) {
  Loop *loop = loop_of(L);
  lua_State *co = check_coroutine(L);
  int count = lua_gettop(L) - 1;
  if (is_parked(loop, co)) return refuse(L, "cannot resume " PARKED_MESSAGE);
  if (!lua_checkstack(co, count)) return refuse(L, "too many arguments to resume");
  lua_xmove(L, co, count);
  int shields = loop->current ? loop->current->shields : 0;
  if (UNLIKELY(loop->has_shield_shares) && loop->current) bring_shields_back(L, loop);
  return transfer(L, loop, co, count, shields);
}

static int resume_wrapped(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  return resume(L);
}

static int wrapped_body_ended(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  return status == LUA_OK || status == LUA_YIELD ? lua_gettop(L) : lua_error(L);
}

/* The stock `wrap` closes a failed coroutine from outside, where its handlers could not await. */
static int wrapped_body(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  int status = lua_pcallk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, 0, wrapped_body_ended);
  return wrapped_body_ended(L, status, 0);
}

static int wrap(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_State *co = lua_newthread(L);
  generator_disarm(loop_of(L), co, NULL);
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, wrapped_body, 1);
  lua_xmove(L, co, 1);
  lua_pushcclosure(L, resume_wrapped, 2);
  return 1;
}

/* These have the stock function as their second upvalue. */

static int call_stock(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(2))(L); }

static int create(lua_State *L) {
  call_stock(L);
  generator_disarm(loop_of(L), lua_tothread(L, -1), NULL);
  return 1;
}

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
  /* Lua 5.5 would jump out of the finaliser, and leave the collector stopped for good. */
  if ((lua_isnone(L, 1) || lua_tothread(L, 1) == L) && !lua_isyieldable(L) && in_finaliser(L))
    return luaL_error(L, "cannot close the running coroutine in a finaliser");
  Loop *loop = loop_of(L);
  if (loop->has_shield_shares && loop->current && lua_isthread(L, 1)) bring_shields_back(L, loop);
  return call_stock(L);
}

static void replace_stock(lua_State *L, Loop *loop, const char *name, lua_CFunction function) {
  lua_pushlightuserdata(L, loop);
  lua_getfield(L, -2, name);
  lua_pushcclosure(L, function, 2);
  lua_setfield(L, -2, name);
}

/* Lua names a function by searching the loaded modules for it, so this table must not hold the very
 * values that `coroutine` does. An upvalue makes a function distinct. */
static void make_distinct(lua_State *L) {
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    lua_pushvalue(L, -2);
    lua_pushnil(L);
    lua_pushcclosure(L, lua_tocfunction(L, -3), 1);
    lua_rawset(L, -5);
  }
}

void generator_push_library(lua_State *L, Loop *loop) {
  static const luaL_Reg functions[] = {{"resume", resume}, {"wrap", wrap}, {NULL, NULL}};
  lua_pushcfunction(L, luaopen_coroutine);
  lua_call(L, 0, 1);
  make_distinct(L);
  replace_stock(L, loop, "create", create);
  replace_stock(L, loop, "status", status_of);
  replace_stock(L, loop, "close", close_coroutine);
  loop_register(L, loop, functions);
}
