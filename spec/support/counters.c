/* Lets a spec skip the days that it would take to count the loop's promises and timers that far. */
#include "scheduler/core/loop.h"

static int advance(lua_State *L) {
  uint64_t amount = (uint64_t)luaL_checkinteger(L, 1);
  lua_getfield(L, LUA_REGISTRYINDEX, "evloop.loop");
  Loop *loop = lua_touserdata(L, -1);
  loop->serial += amount;
  loop->turns += amount;
  loop->resumes += amount;
  loop->reactor.timers.sequence += amount;
  return 0;
}

int luaopen_counters(lua_State *L) {
  lua_pushcfunction(L, advance);
  return 1;
}
