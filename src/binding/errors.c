#include "binding/errors.h"

#include "binding/tables.h"
#include "platform/errors.h"

#include <stdarg.h>

int error_tostring(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_getfield(L, 1, "message");
  luaL_tolstring(L, -1, NULL);
  return 1;
}

static int error_concat(lua_State *L) {
  lua_settop(L, 2);
  luaL_tolstring(L, 1, NULL);
  luaL_tolstring(L, 2, NULL);
  lua_concat(L, 2);
  return 1;
}

void error_push_metatable(lua_State *L) {
  static const luaL_Reg metamethods[] = {
      {"__tostring", error_tostring}, {"__concat", error_concat}, {NULL, NULL}};
  if (luaL_newmetatable(L, "evloop.error")) luaL_setfuncs(L, metamethods, 0);
}

void error_push(lua_State *L, const char *code, const char *format, ...) {
  lua_createtable(L, 0, 2);
  table_set_string(L, "code", code);
  va_list arguments;
  va_start(arguments, format);
  if (!lua_pushvfstring(L, format, arguments)) raise_no_memory(L); /* Lua 5.5 does not raise */
  va_end(arguments);
  lua_setfield(L, -2, "message");
  error_push_metatable(L);
  lua_setmetatable(L, -2);
}

int error_new_from_lua(lua_State *L) {
  error_push(L, luaL_checkstring(L, 1), "%s", luaL_checkstring(L, 2));
  return 1;
}

void error_push_errno(lua_State *L, int error, const char *action) {
  const char *code = error == EPOLLER_LIMIT ? "limit" : errno_name(error);
  error_push(L, code, "%s: %s", action, errno_text(error));
}

void error_set_path(lua_State *L, const char *path) { table_set_string(L, "path", path); }

int raise_errno(lua_State *L, int error, const char *action) {
  error_push_errno(L, error, action);
  return lua_error(L);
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
  lua_pushliteral(L, NO_MEMORY);
  lua_error(L);
  UNREACHABLE();
}
