/* `lua` prints an uncaught error object by its __tostring alone, which would not say where the
 * script ended. So when such a message handler asks, the text gets a traceback. */
#include "scheduler/diagnostics/diagnostics.h"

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
static bool may_be_handler(lua_State *L) {
  lua_Debug frame;
  return push_function_at(L, HANDLER, &frame) && lua_iscfunction(L, -1) &&
         !is_global(L, "tostring") && !is_global(L, "print");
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
  if (!loop_function_at(L, -1) || !lua_getlocal(L, &frame, 1)) return false;
  const Promise *awaited = promise_test(L, loop, -1);
  if (!awaited || awaited->state != REJECTED) return false;
  trace_push_failure(L, -1);
  return true;
}

static int error_tostring(lua_State *L, Loop *loop) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_getfield(L, 1, "message");
  const char *message = luaL_tolstring(L, -1, NULL);
  int index = lua_gettop(L);
  if (loop->running.task || !may_be_handler(L) || !push_origin(L, loop)) {
    lua_settop(L, index);
    return 1;
  }
  const char *origin = lua_tostring(L, -1);
  luaL_traceback(L, L, lua_pushfstring(L, "%s%s%s", message, *origin ? "\n" : "", origin), RAISER);
  return 1;
}

void uncaught_init(lua_State *L, Loop *loop) {
  error_push_metatable(L);
  loop_push_function(L, loop, error_tostring, ALWAYS, 0);
  lua_setfield(L, -2, "__tostring");
  lua_pop(L, 1);
}
