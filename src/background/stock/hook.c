/* debug.gethook, which never shows the hook of a safe point. */
#include "background/safepoint.h"
#include "background/stock/stock.h"

#include <lualib.h>

/* A signal may set the hook at any moment, so this looks at it after the stock function has. */
static int gethook(lua_State *L) {
  lua_State *co = lua_isthread(L, 1) ? lua_tothread(L, 1) : L;
  int count = hook_replacements[0].stock(L);
  if (!safe_points_owns_hook(lua_gethook(co))) return count;
  luaL_pushfail(L);
  return 1;
}

Replacement hook_replacements[] = {{LUA_DBLIBNAME, "gethook", .function = gethook}, {0}};
