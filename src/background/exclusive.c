#include "background/exclusive.h"

#include "scheduler/core/task.h"

static int exclusive_ended(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

int exclusive_call(lua_State *L) {
  loop_enter(L);
  check_callable(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, exclusive_ended);
  return exclusive_ended(L, LUA_OK, 0);
}

const luaL_Reg exclusive_functions[] = {{"exclusive", exclusive_call}, {NULL, NULL}};
