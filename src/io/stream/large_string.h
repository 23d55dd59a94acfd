/* Making a Lua string of bytes that have been read, however many they are. */
#ifndef EVLOOP_IO_STREAM_LARGE_STRING_H
#define EVLOOP_IO_STREAM_LARGE_STRING_H

#include "platform/memory.h"

#include <lua.h>

BEGIN_INTERNAL

void push_large_string(lua_State *L, const char *bytes, size_t size);

/* As lua_pushlstring. */
static inline void push_bytes(lua_State *L, const char *bytes, size_t size) {
  if (UNLIKELY(size >= LARGE_MEMORY))
    push_large_string(L, bytes, size);
  else
    lua_pushlstring(L, bytes, size);
}

END_INTERNAL

#endif
