/* An anchor keeps a Lua value alive, and lets C push it. It is a registry slot, as luaL_ref gives,
 * but the spare slots are listed in C, which makes taking and dropping one a single store. */
#ifndef EVLOOP_SCHEDULER_CORE_ANCHOR_H
#define EVLOOP_SCHEDULER_CORE_ANCHOR_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* Adds spare slots. Raises if there is no memory, but runs no finaliser. */
void anchors_grow(lua_State *L, Anchors *anchors);

/* Makes sure that the next anchor can be had without an error. */
static inline void anchors_reserve(lua_State *L, Loop *loop) {
  if (UNLIKELY(loop->anchors.spare_count == 0)) anchors_grow(L, &loop->anchors);
}

static inline int anchor_new(lua_State *L, Loop *loop, int index) {
  Anchors *anchors = &loop->anchors;
  anchors_reserve(L, loop);
  int slot = anchors->spare[--anchors->spare_count];
  lua_pushvalue(L, index);
  lua_rawseti(L, LUA_REGISTRYINDEX, slot);
  return slot;
}

static inline void anchor_push(lua_State *L, int slot) { lua_rawgeti(L, LUA_REGISTRYINDEX, slot); }

static inline void anchor_drop(lua_State *L, Loop *loop, int slot) {
  lua_pushboolean(L, false);
  lua_rawseti(L, LUA_REGISTRYINDEX, slot);
  loop->anchors.spare[loop->anchors.spare_count++] = slot;
}

END_INTERNAL

#endif
