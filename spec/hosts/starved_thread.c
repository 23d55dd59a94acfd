/*
 * starved_thread SCRIPT
 *
 * Runs SCRIPT with one more global. After ration(count), threads other than the main one get that
 * many more blocks from Lua's allocator, and then none; ration() lifts the limit. Either way it
 * returns how many blocks were refused since the last call.
 */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

enum { UNLIMITED = -1 };

/* Guarded by evloop's state lock, like the rest of the state. */
struct allocator {
  lua_Alloc allocate;
  void *data;
  pthread_t main_thread;
  lua_Integer blocks_left, blocks_refused;
};

static void *allocate_rationed(void *data, void *block, size_t old_size, size_t size) {
  struct allocator *allocator = data;
  int grows = size > (block ? old_size : 0);
  if (grows && !pthread_equal(pthread_self(), allocator->main_thread)) {
    if (allocator->blocks_left == 0) {
      allocator->blocks_refused++;
      return NULL;
    }
    if (allocator->blocks_left != UNLIMITED) allocator->blocks_left--;
  }
  return allocator->allocate(allocator->data, block, old_size, size);
}

static int ration(lua_State *L) {
  void *data;
  lua_getallocf(L, &data);
  struct allocator *allocator = data;
  allocator->blocks_left = luaL_optinteger(L, 1, UNLIMITED);
  lua_pushinteger(L, allocator->blocks_refused);
  allocator->blocks_refused = 0;
  return 1;
}

static void fail(const char *message) {
  fprintf(stderr, "starved_thread: %s\n", message);
  exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  if (argc != 2) fail("expected a script");
  lua_State *L = luaL_newstate();
  if (!L) fail("no memory for a state");
  struct allocator allocator = {.main_thread = pthread_self(), .blocks_left = UNLIMITED};
  allocator.allocate = lua_getallocf(L, &allocator.data);
  lua_setallocf(L, allocate_rationed, &allocator);
  luaL_openlibs(L);
  lua_register(L, "ration", ration);
  if (luaL_dofile(L, argv[1])) fail(luaL_tolstring(L, -1, NULL));
  lua_close(L);
  return EXIT_SUCCESS;
}
