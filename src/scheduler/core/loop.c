#include "scheduler/core/loop.h"

#include "platform/errors.h"
#include "scheduler/diagnostics/error.h"
#include "scheduler/lifecycle/exiting.h"

#include <stdlib.h>

#define REGISTRY_KEY "evloop.loop"

/* A hundred years. */
#define LONGEST_MS 3.2e12

Loop *loop_find(lua_State *L) {
  lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
  return lua_touserdata(L, -1);
}

void table_push_new(lua_State *L, const char *mode) {
  lua_newtable(L);
  if (mode) {
    lua_createtable(L, 0, 1);
    lua_pushstring(L, mode);
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
  }
}

static void keep_new_table(lua_State *L, Loop *loop, RegistrySlot which, const char *mode) {
  table_push_new(L, mode);
  slot_set(L, loop, which);
}

Loop *loop_create(lua_State *L) {
  library_init();
  Loop *loop = lua_newuserdatauv(L, sizeof *loop, 0);
  *loop = (Loop){.phase = LOOP_CLOSED, .forks = library_forks, .gate = library_forks - 1};
  for (int i = 0; i < SLOT_COUNT; i++) {
    lua_pushboolean(L, false);
    loop->slots[i] = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  lua_pushvalue(L, -1);
  slot_set(L, loop, SLOT_LOOP);

  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  loop->main = lua_tothread(L, -1);
  lua_pop(L, 1);
  loop->co = lua_newthread(L);
  slot_set(L, loop, SLOT_TURN_COROUTINE);

  keep_new_table(L, loop, SLOT_SPARE_VALUES, "k");
  keep_new_table(L, loop, SLOT_SHIELD_SHARES, "k");
  keep_new_table(L, loop, SLOT_TRACES, "k");
  keep_new_table(L, loop, SLOT_CAUSES, "k");
  keep_new_table(L, loop, SLOT_POSTPONED, NULL);
  keep_new_table(L, loop, SLOT_RECALLERS, NULL);
  keep_new_table(L, loop, SLOT_UNOBSERVED, NULL);
  keep_new_table(L, loop, SLOT_INTERNAL_SOURCES, NULL);
  return loop;
}

void loop_open(lua_State *L, Loop *loop) {
  int error = reactor_open(&loop->reactor);
  if (error) luaL_error(L, "evloop cannot start: %s", errno_text(error));
  loop->phase = LOOP_OPEN;
  loop->gate = loop->forks;
  exiting_enrol(loop);
  slot_push(L, loop, SLOT_LOOP);
  lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
}

void loop_close(Loop *loop) {
  loop->phase = LOOP_CLOSED;
  loop->gate = loop->forks - 1;
  loop->driver = (Driver){0};
  exiting_withdraw(loop);
  reactor_close(&loop->reactor, loop_forked(loop));
  free(loop->anchors.spare);
}

int loop_refuse(lua_State *L, Loop *loop) {
  if (loop_forked(loop))
    return luaL_error(L, "evloop cannot be used in the child of a fork: its loop is the parent's");
  error_push(L, loop, "closed", "the loop is closed");
  return lua_error(L);
}

int slot_lookup(lua_State *L, const Loop *loop, RegistrySlot table) {
  slot_push(L, loop, table);
  lua_insert(L, -2);
  int type = lua_rawget(L, -2);
  lua_remove(L, -2);
  return type;
}

void slot_store(lua_State *L, const Loop *loop, RegistrySlot table) {
  slot_push(L, loop, table);
  lua_insert(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

void loop_register(lua_State *L, const Loop *loop, const luaL_Reg *functions) {
  lua_pushlightuserdata(L, (void *)loop);
  luaL_setfuncs(L, functions, 1);
}

void loop_push_function(lua_State *L, const Loop *loop, lua_CFunction function) {
  lua_pushlightuserdata(L, (void *)loop);
  lua_pushcclosure(L, function, 1);
}

bool loop_attempt(lua_State *L, Loop *loop, lua_CFunction function) {
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, loop);
  bool succeeded = lua_pcall(L, 1, 0, 0) == LUA_OK;
  if (!succeeded) lua_pop(L, 1);
  return succeeded;
}

Nanos check_duration(lua_State *L, int argument) {
  if (lua_type(L, argument) != LUA_TNUMBER) luaL_typeerror(L, argument, "number of milliseconds");
  lua_Number ms = lua_tonumber(L, argument);
  luaL_argcheck(L, ms == ms, argument, "number of milliseconds expected, got NaN");
  if (ms <= 0) return 0;
  if (ms >= LONGEST_MS) return NEVER;
  return later((Nanos)(ms * MILLISECOND + 0.5), 1);
}
