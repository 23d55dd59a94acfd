#include "binding/options.h"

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

static lua_Integer to_range(lua_State *L, int index, int argument, const char *name,
                            lua_Integer least, lua_Integer most) {
  int whole;
  lua_Integer value = lua_tointegerx(L, index, &whole);
  if (most == LUA_MAXINTEGER && lua_tonumber(L, index) >= (lua_Number)LUA_MAXINTEGER) return most;
  if (whole && least <= value && value <= most) return value;
  if (most == LUA_MAXINTEGER)
    lua_pushfstring(L, "%s must be a whole number, at least %I", name, least);
  else
    lua_pushfstring(L, "%s must be a whole number from %I to %I", name, least, most);
  return luaL_argerror(L, argument, lua_tostring(L, -1));
}

lua_Integer opt_integer_field(lua_State *L, int argument, const char *name, lua_Integer least,
                              lua_Integer most, lua_Integer fallback) {
  if (!push_option(L, argument, name, LUA_TNUMBER)) return fallback;
  lua_Integer value = to_range(L, -1, argument, name, least, most);
  lua_pop(L, 1);
  return value;
}

lua_Integer check_in_range(lua_State *L, int argument, const char *name, lua_Integer least,
                           lua_Integer most) {
  luaL_checktype(L, argument, LUA_TNUMBER);
  return to_range(L, argument, argument, name, least, most);
}

/* A hundred years. */
#define MAX_MS 3.2e12

Nanos check_duration(lua_State *L, int argument) {
  if (lua_type(L, argument) != LUA_TNUMBER) luaL_typeerror(L, argument, "number of milliseconds");
  lua_Number ms = lua_tonumber(L, argument);
  luaL_argcheck(L, ms == ms, argument, "number of milliseconds expected, got NaN");
  if (ms <= 0) return 0;
  if (ms >= MAX_MS) return NEVER;
  return later((Nanos)(ms * MILLISECOND + 0.5), 1);
}

const char *check_text(lua_State *L, int argument) {
  size_t length;
  luaL_checktype(L, argument, LUA_TSTRING);
  const char *text = lua_tolstring(L, argument, &length);
  luaL_argcheck(L, strlen(text) == length, argument, "the string holds a zero byte");
  return text;
}
