#include "background/exclusive.h"

static int exclusive_ended(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

int exclusive_call(lua_State *L, Loop *loop) {
  check_callable(L, loop, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, exclusive_ended);
  return exclusive_ended(L, LUA_OK, 0);
}

INTERNAL const Function exclusive_functions[] = {{"exclusive", exclusive_call, READS}, {0}};
