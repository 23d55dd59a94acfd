/*
 * late_close SCRIPT
 *
 * Runs SCRIPT, and closes the state from an exit handler that runs after evloop's own, as the
 * destructor of a static object would.
 */
#include <stdio.h>
#include <stdlib.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

static lua_State *state;

static void close_state(void) {
  lua_close(state);
  puts("closed");
}

int main(int argc, char **argv) {
  if (argc != 2 || !(state = luaL_newstate()) || atexit(close_state) != 0) return EXIT_FAILURE;
  luaL_openlibs(state);
  if (luaL_dofile(state, argv[1]) == LUA_OK) return EXIT_SUCCESS;
  fprintf(stderr, "%s\n", lua_tostring(state, -1));
  return EXIT_FAILURE;
}
