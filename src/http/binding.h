/* What the files of evloop.http_core share. The first upvalue of each Lua function is the core's
 * API for streams, and the second is the cache for fields_push. */
#ifndef EVLOOP_HTTP_BINDING_H
#define EVLOOP_HTTP_BINDING_H

#include "evloop.h"
#include "head.h"

#include <lauxlib.h>

#define FIELD_CACHE lua_upvalueindex(2)

static inline const evloop_StreamApi *streams_of(lua_State *L) {
  return lua_touserdata(L, lua_upvalueindex(1));
}

/* Pushes a body's length as Lua code has it: a count of bytes, "chunked" or "close". */
static inline void push_length(lua_State *L, int64_t length) {
  if (length >= 0)
    lua_pushinteger(L, length);
  else
    lua_pushstring(L, length == HEAD_CHUNKED ? "chunked" : "close");
}

extern const luaL_Reg body_functions[];
extern const luaL_Reg client_functions[];
extern const luaL_Reg escape_functions[];
extern const luaL_Reg route_functions[];
extern const luaL_Reg reply_functions[];
extern const luaL_Reg request_functions[];
extern const luaL_Reg websocket_functions[];

#endif
