#include "background/exclusive.h"

#include "background/background.h"
#include "scheduler/task.h"

static int exclusive_ended(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  Loop *loop = loop_of(L);
  /* Main code that is hardly ever outside `exclusive` must still give tasks their share. */
  if (loop->driver.follow) safe_points_offer(&loop->background->safe_points, L);
  return lua_gettop(L);
}

int exclusive_call(lua_State *L) {
  loop_enter(L);
  check_callable(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, exclusive_ended);
  return exclusive_ended(L, LUA_OK, 0);
}

const luaL_Reg exclusive_functions[] = {{"exclusive", exclusive_call}, {NULL, NULL}};
