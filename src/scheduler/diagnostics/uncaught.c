#include "scheduler/diagnostics/uncaught.h"

#include "scheduler/diagnostics/internal_code.h"
#include "scheduler/diagnostics/trace.h"

/* Levels of the stack. */
enum { HANDLER = 1, RAISER };

static bool push_function_at(lua_State *L, int level, lua_Debug *frame) {
  return lua_getstack(L, level, frame) && lua_getinfo(L, "f", frame);
}

/* For the function on top. */
static bool is_global(lua_State *L, const char *name) {
  lua_pushglobaltable(L);
  lua_pushstring(L, name);
  lua_rawget(L, -2);
  bool same = lua_rawequal(L, -1, -3);
  lua_pop(L, 2);
  return same;
}

/* A program that gives `xpcall` a standard function as the handler wants the plain message. */
static bool may_be_handler(lua_State *L, lua_CFunction no_handler) {
  lua_Debug frame;
  return push_function_at(L, HANDLER, &frame) && lua_iscfunction(L, -1) &&
         lua_tocfunction(L, -1) != no_handler && !is_global(L, "tostring") &&
         !is_global(L, "print");
}

/* Pushes what is known of the error's past. Returns false unless the function beneath the handler
 * is raising: `error`, or one of ours that delivers a rejected promise. */
static bool push_origin(lua_State *L, Loop *loop) {
  lua_Debug frame;
  if (!push_function_at(L, RAISER, &frame)) return false;
  if (is_global(L, "error")) {
    lua_pushliteral(L, "");
    return true;
  }
  if (!is_internal_function(L, loop, -1) || !lua_getlocal(L, &frame, 1)) return false;
  const Promise *awaited = promise_test(L, loop, -1);
  if (!awaited || !(awaited->flags & REJECTED)) return false;
  trace_push_failure(L, loop, -1);
  return true;
}

void uncaught_add_traceback(lua_State *L, Loop *loop, lua_CFunction no_handler) {
  int message = lua_gettop(L);
  if (loop->current || !may_be_handler(L, no_handler) || !push_origin(L, loop)) {
    lua_settop(L, message);
    return;
  }
  const char *origin = lua_tostring(L, -1);
  lua_pushfstring(L, "%s%s%s", lua_tostring(L, message), *origin ? "\n" : "", origin);
  luaL_traceback(L, L, lua_tostring(L, -1), RAISER);
}
