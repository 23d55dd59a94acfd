#include "binding/anchor.h"

#include "binding/errors.h"
#include "platform/array.h"

#define FIRST_ANCHORS 64

void anchors_grow(lua_State *L, Anchors *anchors) {
  /* There is room to list every slot as spare, so dropping one cannot fail. */
  if (!ARRAY_RESERVE(anchors->spare, anchors->capacity, anchors->count + 1)) raise_no_memory(L);
  lua_pushboolean(L, false);
  int slot = luaL_ref(L, LUA_REGISTRYINDEX);
  if (slot > anchors->highest) anchors->highest = slot;
  anchors->spare[anchors->spare_count++] = slot;
  anchors->count++;
}

/* A table keeps a few integer keys in its hash part, where each use costs a division. Making many
 * slots moves the lower ones to the registry's array part, and those are used first. */
void anchors_init(lua_State *L, Anchors *anchors) {
  while (anchors->count < FIRST_ANCHORS) anchors_grow(L, anchors);
  for (int *low = anchors->spare, *high = low + anchors->spare_count - 1; low < high;
       low++, high--) {
    int slot = *low;
    *low = *high;
    *high = slot;
  }
}
