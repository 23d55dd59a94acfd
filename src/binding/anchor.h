/* An anchor keeps a Lua value alive, and lets C push it. It is a registry slot, as luaL_ref gives,
 * but the spare slots are listed in C, which makes taking and dropping one a single store. */
#ifndef EVLOOP_BINDING_ANCHOR_H
#define EVLOOP_BINDING_ANCHOR_H

#include "binding/versions.h"

BEGIN_INTERNAL

typedef struct Anchors {
  int *spare;
  size_t spare_count, count, capacity;
  int highest;
} Anchors;

/* Adds a spare slot. [-0, +0, m] */
void anchors_grow(lua_State *L, Anchors *anchors);

/* Makes the first spare slots. [-0, +0, m] */
void anchors_init(lua_State *L, Anchors *anchors);

static inline int anchors_take(lua_State *L, Anchors *anchors, int index) {
  if (UNLIKELY(anchors->spare_count == 0)) anchors_grow(L, anchors);
  int slot = anchors->spare[--anchors->spare_count];
  lua_pushvalue(L, index);
  lua_rawseti(L, LUA_REGISTRYINDEX, slot);
  return slot;
}

static inline void anchors_return(lua_State *L, Anchors *anchors, int slot) {
  lua_pushboolean(L, false);
  lua_rawseti(L, LUA_REGISTRYINDEX, slot);
  anchors->spare[anchors->spare_count++] = slot;
}

static inline void anchor_push(lua_State *L, int slot) { lua_rawgeti(L, LUA_REGISTRYINDEX, slot); }

END_INTERNAL

#endif
