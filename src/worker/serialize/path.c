/* Says where a value is, within all that a message holds. It is only needed for errors, so nothing
 * is recorded on the way, and it searches instead. */
#include "worker/serialize/message.h"

#define MAX_STEPS 12

/* Each of these has an object on top. If that holds the value at `sought`, it pushes the step from
 * the one to the other. */

static bool step_in_function(lua_State *L, int sought) {
  const char *name;
  for (int i = 1; (name = lua_getupvalue(L, -1, i)); i++) {
    bool found = lua_rawequal(L, -1, sought);
    lua_pop(L, 1);
    if (found) return lua_pushfstring(L, "'s upvalue '%s'", name);
  }
  return false;
}

static void push_index(lua_State *L, int key) {
  if (lua_type(L, key) == LUA_TSTRING)
    lua_pushfstring(L, ".%s", lua_tostring(L, key));
  else if (lua_isinteger(L, key))
    lua_pushfstring(L, "[%I]", lua_tointeger(L, key));
  else
    lua_pushfstring(L, "[a %s]", luaL_typename(L, key));
}

static bool step_in_table(lua_State *L, int sought) {
  int table = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    if (lua_rawequal(L, -1, sought))
      push_index(L, -2);
    else if (lua_rawequal(L, -2, sought))
      lua_pushliteral(L, "'s key");
    else
      continue;
    lua_replace(L, table + 1);
    lua_settop(L, table + 1);
    return true;
  }
  bool found = lua_getmetatable(L, table) && lua_rawequal(L, -1, sought);
  lua_settop(L, table);
  return found && lua_pushliteral(L, "'s metatable");
}

/* What holds an object was met before it, so one pass backwards finds the whole path. */
void path_find(lua_State *L, int objects, lua_Integer count) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int sought = lua_gettop(L);
  lua_pushliteral(L, "");
  for (int steps = 0; count > 0; count--) {
    bool is_table = lua_rawgeti(L, objects, count) == LUA_TTABLE;
    if (is_table ? step_in_table(L, sought) : step_in_function(L, sought)) {
      if (++steps > MAX_STEPS) {
        lua_pop(L, 1);
        lua_pushstring(L, steps == MAX_STEPS + 1 ? " ... " : "");
      }
      lua_pushvalue(L, sought + 1);
      lua_concat(L, 2);
      lua_replace(L, sought + 1);
      lua_copy(L, -1, sought);
    }
    lua_pop(L, 1);
  }
}
