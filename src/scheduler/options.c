#include "scheduler/options.h"

#include <string.h>

void check_option_names(lua_State *L, int argument, const char *const *known) {
  luaL_checktype(L, argument, LUA_TTABLE);
  for (lua_pushnil(L); lua_next(L, argument); lua_pop(L, 1)) {
    if (lua_type(L, -2) != LUA_TSTRING) continue;
    const char *name = lua_tostring(L, -2);
    const char *const *candidate = known;
    while (*candidate && strcmp(*candidate, name) != 0) candidate++;
    if (!*candidate) luaL_argerror(L, argument, lua_pushfstring(L, "unknown option '%s'", name));
  }
}

bool push_option(lua_State *L, int argument, const char *name, int type) {
  int found = lua_getfield(L, argument, name);
  if (found == LUA_TNIL) {
    lua_pop(L, 1);
    return false;
  }
  if (found != type)
    luaL_argerror(L, argument,
                  lua_pushfstring(L, "option '%s' must be a %s, not a %s", name,
                                  lua_typename(L, type), lua_typename(L, found)));
  return true;
}

bool opt_boolean_field(lua_State *L, int argument, const char *name, bool fallback) {
  if (!push_option(L, argument, name, LUA_TBOOLEAN)) return fallback;
  bool value = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return value;
}
