/* What the files of evloop.http_core share. The first upvalue of each Lua function is the core's
 * API for streams, and the second is the cache for fields_push. */
#ifndef EVLOOP_HTTP_BINDING_H
#define EVLOOP_HTTP_BINDING_H

#include "evloop.h"

#include <lauxlib.h>

#define FIELD_CACHE lua_upvalueindex(2)

static inline const evloop_StreamApi *streams_of(lua_State *L) {
  return lua_touserdata(L, lua_upvalueindex(1));
}

extern const luaL_Reg body_functions[];
extern const luaL_Reg client_functions[];
extern const luaL_Reg escape_functions[];
extern const luaL_Reg route_functions[];
extern const luaL_Reg reply_functions[];
extern const luaL_Reg request_functions[];
extern const luaL_Reg websocket_functions[];

#endif
