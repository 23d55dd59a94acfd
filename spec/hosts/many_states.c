/*
 * many_states SCRIPT
 *
 * Runs SCRIPT with two more globals, through which it uses other states of this process:
 *
 *   new_state()                 a state, with :run(source) and :close()
 *   on_threads(count, source)   runs source on that many threads at once, each in a fresh state
 *
 * A source that fails ends the program.
 */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

#define STATE_TYPE "state"

enum { MAX_THREADS = 8 };

static void fail(const char *message) {
  fprintf(stderr, "many_states: %s\n", message);
  exit(EXIT_FAILURE);
}

static lua_State *open_state(void) {
  lua_State *L = luaL_newstate();
  if (!L) fail("no memory for a state");
  luaL_openlibs(L);
  return L;
}

static void run_source(lua_State *L, const char *source) {
  if (luaL_dostring(L, source)) fail(luaL_tolstring(L, -1, NULL));
  lua_settop(L, 0);
}

static lua_State **check_open_state(lua_State *L) {
  lua_State **state = luaL_checkudata(L, 1, STATE_TYPE);
  luaL_argcheck(L, *state, 1, "closed state");
  return state;
}

static int state_run(lua_State *L) {
  run_source(*check_open_state(L), luaL_checkstring(L, 2));
  return 0;
}

static int state_close(lua_State *L) {
  lua_State **state = check_open_state(L);
  lua_close(*state);
  *state = NULL;
  return 0;
}

static int new_state(lua_State *L) {
  static const luaL_Reg methods[] = {{"run", state_run}, {"close", state_close}, {NULL, NULL}};
  lua_State **state = lua_newuserdatauv(L, sizeof *state, 0);
  if (luaL_newmetatable(L, STATE_TYPE)) {
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
  }
  lua_setmetatable(L, -2);
  *state = open_state();
  return 1;
}

static void *run_in_fresh_state(void *source) {
  lua_State *L = open_state();
  run_source(L, source);
  lua_close(L);
  return NULL;
}

static int on_threads(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 1);
  void *source = (void *)luaL_checkstring(L, 2);
  luaL_argcheck(L, count <= MAX_THREADS, 1, "too many threads");
  pthread_t threads[MAX_THREADS];
  for (int i = 0; i < count; i++)
    if (pthread_create(&threads[i], NULL, run_in_fresh_state, source)) fail("no thread");
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 2) fail("expected a script");
  lua_State *L = open_state();
  lua_register(L, "new_state", new_state);
  lua_register(L, "on_threads", on_threads);
  if (luaL_dofile(L, argv[1])) fail(luaL_tolstring(L, -1, NULL));
  lua_close(L);
  return EXIT_SUCCESS;
}
