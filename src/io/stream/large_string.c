/* Lua allocates a string and fills it in one call. To advise the system in between, a function here
 * stands in for the state's allocator, for that one allocation. */
#include "io/stream/large_string.h"

typedef struct Allocator {
  lua_State *L;
  lua_Alloc allocate;
  void *data;
} Allocator;

/* It steps down first, so neither an error nor a finaliser finds it in place. */
static void *allocate_once(void *data, void *block, size_t old_size, size_t size) {
  const Allocator *own = data;
  lua_setallocf(own->L, own->allocate, own->data);
  void *memory = own->allocate(own->data, block, old_size, size);
  if (memory) memory_will_fill(memory, size);
  return memory;
}

void push_large_string(lua_State *L, const char *bytes, size_t size) {
  Allocator own = {.L = L};
  own.allocate = lua_getallocf(L, &own.data);
  lua_setallocf(L, allocate_once, &own);
  lua_pushlstring(L, bytes, size);
}
