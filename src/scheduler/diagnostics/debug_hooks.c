#include "scheduler/diagnostics/diagnostics.h"

#include <lualib.h>

/* The program's own `debug` table may be missing or changed, so the loop has one of its own. */
static void push_debug_function(lua_State *L, const char *name) {
  static const RegistryKey library;
  if (registry_push(L, &library) != LUA_TTABLE) {
    lua_pushcfunction(L, luaopen_debug);
    lua_call(L, 0, 1);
    lua_copy(L, -1, -2);
    registry_set(L, &library);
  }
  lua_getfield(L, -1, name);
  lua_remove(L, -2);
}

/* Replaces a coroutine with its hook's function, mask and count. Returns whether it has one. */
static bool get_hook(lua_State *L) {
  push_debug_function(L, "gethook");
  lua_insert(L, -2);
  lua_call(L, 1, 3);
  return lua_isfunction(L, -3);
}

void debug_hooks_copy(lua_State *L, Loop *loop) {
  int task = lua_gettop(L);
  luaL_checkstack(L, 8, NULL);
  push_debug_function(L, "sethook");
  lua_pushvalue(L, task);
  lua_pushthread(L);
  bool found = get_hook(L);
  if (!found && !loop->running.task) {
    lua_pop(L, 3);
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
    found = get_hook(L);
  }
  if (found) lua_call(L, 4, 0);
  lua_settop(L, task);
}
