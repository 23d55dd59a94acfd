#include "binding/options.h"

#include <string.h>

/* In a list of known names, this allows integer keys. */
#define LIST_ITEMS "1"

void check_option_names(lua_State *L, int argument, const char *const *known) {
  luaL_checktype(L, argument, LUA_TTABLE);
  for (lua_pushnil(L); lua_next(L, argument); lua_pop(L, 2)) {
    const char *name = luaL_tolstring(L, -2, NULL);
    const char *const *candidate = known;
    while (*candidate && strcmp(*candidate, lua_isinteger(L, -3) ? LIST_ITEMS : name) != 0)
      candidate++;
    if (!*candidate) luaL_argerror(L, argument, lua_pushfstring(L, "unknown option '%s'", name));
  }
}

/* The option is on top. `types` are names with `|` between them.  */
static void check_option_type(lua_State *L, int argument, const char *name, const char *types) {
  const char *found = luaL_typename(L, -1);
  if (!strstr(types, found))
    luaL_argerror(L, argument,
                  lua_pushfstring(L, "option '%s' must be a %s, not a %s", name,
                                  luaL_gsub(L, types, "|", " or a "), found));
}

bool push_option(lua_State *L, int argument, const char *name, int type) {
  bool is_set = lua_getfield(L, argument, name) != LUA_TNIL;
  if (is_set)
    check_option_type(L, argument, name, lua_typename(L, type));
  else
    lua_pop(L, 1);
  return is_set;
}

int check_options_from_lua(lua_State *L) {
  const char *known[16] = {0};
  size_t count = 0;
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, 2, LUA_TTABLE);
  lua_settop(L, 2);
  for (lua_pushnil(L); count < COUNT_OF(known) - 1 && lua_next(L, 2); lua_settop(L, 3)) {
    bool is_name = lua_type(L, 3) == LUA_TSTRING;
    known[count++] = is_name ? lua_tostring(L, 3) : LIST_ITEMS;
    if (is_name && lua_getfield(L, 1, lua_tostring(L, 3)) != LUA_TNIL)
      check_option_type(L, 1, lua_tostring(L, 3), luaL_checkstring(L, 4));
  }
  check_option_names(L, 1, known);
  return 0;
}

static lua_Integer to_range(lua_State *L, int index, int argument, const char *name,
                            lua_Integer least, lua_Integer most) {
  int whole, is_number = lua_type(L, index) == LUA_TNUMBER;
  lua_Integer value = lua_tointegerx(L, index, &whole);
  if (most == LUA_MAXINTEGER && lua_tonumber(L, index) >= (lua_Number)LUA_MAXINTEGER) return most;
  if (is_number && whole && least <= value && value <= most) return value;
  const char *got = is_number ? luaL_tolstring(L, index, NULL) : luaL_typename(L, index);
  if (most == LUA_MAXINTEGER)
    lua_pushfstring(L, "%s must be a whole number, at least %I, got %s", name, least, got);
  else
    lua_pushfstring(L, "%s must be a whole number from %I to %I, got %s", name, least, most, got);
  return luaL_argerror(L, argument, lua_tostring(L, -1));
}

int check_range_from_lua(lua_State *L) {
  to_range(L, 1, 1, luaL_checkstring(L, 2), luaL_checkinteger(L, 3), luaL_checkinteger(L, 4));
  return 0;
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
