/* What the example hosts share: a Lua state, and a protected call of the host's own code. */
#ifndef HOST_H
#define HOST_H

#include <evloop.h>
#include <lualib.h>

#include <stdio.h>
#include <stdlib.h>

/* Prints the error on top of the stack, and pops it. */
static inline void report(lua_State *L) {
  fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
  lua_pop(L, 2);
}

/* Calls the function that the registry holds under `ref`, and forgets it. */
static inline void call_once(lua_State *L, int ref) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, ref);
  luaL_unref(L, LUA_REGISTRYINDEX, ref);
  if (lua_pcall(L, 0, 0, 0) != LUA_OK) report(L);
}

static inline int keep_function(lua_State *L, int argument) {
  luaL_checktype(L, argument, LUA_TFUNCTION);
  lua_pushvalue(L, argument);
  return luaL_ref(L, LUA_REGISTRYINDEX);
}

/* Runs `host` in a new state, with the script's chunk as its argument. Returns the exit status. */
static inline int run_host(lua_CFunction host, int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s SCRIPT\n", argv[0]);
    return EXIT_FAILURE;
  }
  lua_State *L = luaL_newstate();
  if (!L) return EXIT_FAILURE;
  luaL_openlibs(L);
  lua_pushcfunction(L, host);
  int failed = luaL_loadfile(L, argv[1]) || lua_pcall(L, 1, 0, 0);
  if (failed) report(L);
  lua_close(L);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

#endif
