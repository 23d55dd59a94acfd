#include "binding/anchor.h"

#include "binding/errors.h"
#include "platform/array.h"

void anchors_grow(lua_State *L, Anchors *anchors) {
  /* There is room to list every slot as spare, so dropping one cannot fail. */
  if (!ARRAY_RESERVE(anchors->spare, anchors->capacity, anchors->count + 1)) raise_no_memory(L);
  lua_pushboolean(L, false);
  int slot = luaL_ref(L, LUA_REGISTRYINDEX);
  if (slot > anchors->highest) anchors->highest = slot;
  anchors->spare[anchors->spare_count++] = slot;
  anchors->count++;
}
