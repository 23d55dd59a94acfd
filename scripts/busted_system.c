/* The three functions of luasystem that busted calls, for a Lua that has no luasystem package. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <time.h>

#include <lauxlib.h>

static int push_seconds(lua_State *L, clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  lua_pushnumber(L, (lua_Number)now.tv_sec + (lua_Number)now.tv_nsec / 1e9);
  return 1;
}

static int system_gettime(lua_State *L) { return push_seconds(L, CLOCK_REALTIME); }

static int system_monotime(lua_State *L) { return push_seconds(L, CLOCK_MONOTONIC); }

static int system_sleep(lua_State *L) {
  lua_Number seconds = luaL_checknumber(L, 1);
  struct timespec left = {.tv_sec = (time_t)seconds};
  left.tv_nsec = (long)((seconds - (lua_Number)left.tv_sec) * 1e9);
  while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
  return 0;
}

int luaopen_system(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"gettime", system_gettime},
      {"monotime", system_monotime},
      {"sleep", system_sleep},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
