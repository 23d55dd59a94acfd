/* Checks the Lua that loads the module. `lua_version` is the same for all releases of a version,
 * and a Windows DLL does not export `lua_ident`, so the release is told by how it behaves. */
#include "binding/versions.h"

#include <stdbool.h>

/* From 5.4.4 on, `lua_gc` fails in a finaliser. The scheduler relies on that. */
static int ask_collector(lua_State *L) {
  bool *recent = lua_touserdata(L, lua_upvalueindex(1));
  *recent = lua_gc(L, LUA_GCISRUNNING) < 0;
  return 0;
}

static int leave_finaliser(lua_State *L) {
  lua_newtable(L);
  lua_newtable(L);
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, ask_collector, 1);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  return 0;
}

/* Closing a fresh state runs a finaliser without a collection of the program's heap. */
static bool is_recent_release(lua_State *L) {
  bool recent = false;
  int status = LUA_ERRMEM;
  lua_State *fresh = luaL_newstate();
  if (fresh) {
    lua_pushcfunction(fresh, leave_finaliser);
    lua_pushlightuserdata(fresh, &recent);
    status = lua_pcall(fresh, 1, 0, 0);
    lua_close(fresh);
  }
  if (status != LUA_OK) luaL_error(L, "not enough memory");
  return recent;
}

/* The largest integer is read as text, because no number can be passed to a Lua of other types. A
 * numeral that is too large for an integer becomes a float. */
static bool has_wide_integers(lua_State *L) {
  lua_stringtonumber(L, "9223372036854775807");
  bool wide = lua_isinteger(L, -1);
  lua_pop(L, 1);
  return wide;
}

void versions_check(lua_State *L) {
  if (!has_wide_integers(L))
    luaL_error(L, "evloop needs a Lua with 64-bit integers and floats, not LUA_32BITS");
  luaL_checkversion(L);
  if (!is_recent_release(L)) luaL_error(L, "evloop needs Lua 5.4.4 or later");
}
