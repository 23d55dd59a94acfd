#include "scheduler/diagnostics/error.h"

#include "platform/errors.h"
#include "scheduler/diagnostics/uncaught.h"

#include <stdarg.h>

void error_push(lua_State *L, const Loop *loop, const char *code, const char *format, ...) {
  lua_createtable(L, 0, 2);
  lua_pushstring(L, code);
  lua_setfield(L, -2, "code");
  va_list arguments;
  va_start(arguments, format);
  lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_setfield(L, -2, "message");
  slot_push(L, loop, SLOT_ERROR_METATABLE);
  lua_setmetatable(L, -2);
}

void error_push_errno(lua_State *L, const Loop *loop, int error, const char *action) {
  const char *code = error == EPOLLER_LIMIT ? "limit" : errno_name(error);
  error_push(L, loop, code, "%s: %s", action, errno_text(error));
}

int raise_errno(lua_State *L, const Loop *loop, int error, const char *action) {
  error_push_errno(L, loop, error, action);
  return lua_error(L);
}

bool error_is_cancellation(lua_State *L, const Loop *loop, int index) {
  slot_push(L, loop, SLOT_CANCELLED);
  bool same = lua_rawequal(L, -1, index < 0 ? index - 1 : index);
  lua_pop(L, 1);
  return same;
}

static int to_text(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  return 1;
}

const char *error_push_text(lua_State *L, int index) {
  index = lua_absindex(L, index);
  lua_pushcfunction(L, to_text);
  lua_pushvalue(L, index);
  if (lua_pcall(L, 1, 1, 0) == LUA_OK) return lua_tostring(L, -1);
  lua_pop(L, 1);
  return lua_pushfstring(L, "(a %s whose __tostring fails)", luaL_typename(L, index));
}

/* lua_error knows this very string, and raises it with the status LUA_ERRMEM. */
void raise_no_memory(lua_State *L) {
  lua_pushliteral(L, "not enough memory");
  lua_error(L);
  UNREACHABLE();
}

static int error_tostring(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_getfield(L, 1, "message");
  luaL_tolstring(L, -1, NULL);
  uncaught_add_traceback(L, loop_of(L), to_text);
  return 1;
}

static int error_concat(lua_State *L) {
  lua_settop(L, 2);
  luaL_tolstring(L, 1, NULL);
  luaL_tolstring(L, 2, NULL);
  lua_concat(L, 2);
  return 1;
}

void error_init(lua_State *L, Loop *loop) {
  static const luaL_Reg metamethods[] = {
      {"__tostring", error_tostring}, {"__concat", error_concat}, {NULL, NULL}};
  lua_newtable(L);
  loop_register(L, loop, metamethods);
  lua_pushliteral(L, "evloop.error");
  lua_setfield(L, -2, "__name");
  slot_set(L, loop, SLOT_ERROR_METATABLE);
  error_push(L, loop, "cancelled", "cancelled");
  slot_set(L, loop, SLOT_CANCELLED);
}

static int new_error(lua_State *L) {
  error_push(L, loop_of(L), luaL_checkstring(L, 1), "%s", luaL_checkstring(L, 2));
  return 1;
}

const luaL_Reg error_functions[] = {{"error", new_error}, {NULL, NULL}};
