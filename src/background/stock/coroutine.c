/* The stock coroutine functions, which also tell the signal handler which coroutine is running.
 * `await` does not pass through them. debug.gethook is replaced too, to hide a safe point's hook.
 */
#include "background/safepoint.h"
#include "background/stock/stock.h"
#include "binding/versions.h"

#include <lualib.h>

enum { CREATE, RESUME, WRAP, CLOSE, GETHOOK };

static int call_stock(lua_State *L, int which) { return coroutine_replacements[which].stock(L); }

#define FAILED (-1)

static int refuse(lua_State *L, const char *reason) {
  lua_pushstring(L, reason);
  return FAILED;
}

/* Replaces the arguments on top with the results, and returns their count. Or it pushes an error
 * and returns FAILED. The stock function could raise while the loop points to the coroutine. */
static int transfer(lua_State *L, Loop *loop, lua_State *co, int count) {
  if (!lua_checkstack(co, count)) return refuse(L, "too many arguments to resume");
  lua_xmove(L, co, count);
  lua_State *outer = coroutine_enter(loop, co);
  int status = lua_resume(co, L, count, &count);
  coroutine_leave(loop, co, outer);
  if (status != LUA_OK && status != LUA_YIELD) {
    lua_xmove(co, L, 1);
    return FAILED;
  }
  if (!lua_checkstack(L, count + 1)) {
    lua_pop(co, count);
    return refuse(L, "too many results to resume");
  }
  lua_xmove(co, L, count);
  return count;
}

static int create(lua_State *L) {
  call_stock(L, CREATE);
  const Loop *loop = lua_gethook(lua_tothread(L, -1)) ? stock_loop(L) : NULL;
  if (loop) coroutine_disarm(loop, lua_tothread(L, -1));
  return 1;
}

static int resume(lua_State *L) {
  lua_State *co = lua_tothread(L, 1);
  Loop *loop = stock_loop(L);
  if (!co || !loop) return call_stock(L, RESUME);
  int count = transfer(L, loop, co, lua_gettop(L) - 1);
  int results = count == FAILED ? 2 : count + 1;
  lua_pushboolean(L, count != FAILED);
  lua_insert(L, -results);
  return results;
}

/* Its upvalues are the coroutine and the loop. */
static int resume_wrapped(lua_State *L) {
  lua_State *co = lua_tothread(L, lua_upvalueindex(1));
  Loop *loop = lua_touserdata(L, lua_upvalueindex(2));
  int count = transfer(L, loop, co, lua_gettop(L));
  if (count != FAILED) return count;
  int status = lua_status(co);
  if (status != LUA_OK && status != LUA_YIELD) {
    lua_State *outer = coroutine_enter(loop, co);
    status = lua_closethread(co, L);
    coroutine_leave(loop, co, outer);
    if (status == LUA_OK) return 0; /* a handler has closed its own coroutine */
    lua_xmove(co, L, 1);
  }
  if (status != LUA_ERRMEM && lua_type(L, -1) == LUA_TSTRING) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static int wrap(lua_State *L) {
  Loop *loop = stock_loop(L);
  if (!loop) return call_stock(L, WRAP);
  create(L);
  lua_pushlightuserdata(L, loop);
  lua_pushcclosure(L, resume_wrapped, 2);
  return 1;
}

/* The stock function never raises for a coroutine that has yielded or failed, and no other has
 * handlers that it would run from outside. */
static int close_coroutine(lua_State *L) {
  lua_State *co = lua_tothread(L, 1);
  Loop *loop = stock_loop(L);
  if (!co || !loop || lua_status(co) == LUA_OK) return call_stock(L, CLOSE);
  lua_State *outer = coroutine_enter(loop, co);
  int count = call_stock(L, CLOSE);
  coroutine_leave(loop, co, outer);
  return count;
}

/* A signal may set the hook at any moment, so this looks at it after the stock function has. */
static int gethook(lua_State *L) {
  lua_State *co = lua_isthread(L, 1) ? lua_tothread(L, 1) : L;
  int count = call_stock(L, GETHOOK);
  if (!safe_points_owns_hook(lua_gethook(co))) return count;
  luaL_pushfail(L);
  return 1;
}

Replacement coroutine_replacements[] = {
    [CREATE] = {LUA_COLIBNAME, "create", .function = create},
    [RESUME] = {LUA_COLIBNAME, "resume", .function = resume},
    [WRAP] = {LUA_COLIBNAME, "wrap", .function = wrap},
    [CLOSE] = {LUA_COLIBNAME, "close", .function = close_coroutine},
    [GETHOOK] = {LUA_DBLIBNAME, "gethook", .function = gethook},
    {0}};
