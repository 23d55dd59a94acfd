/* Includes Lua, and gives every supported release of it the C API of the newest. Refuses the
 * others, when building and when loading. */
#ifndef EVLOOP_BINDING_VERSIONS_H
#define EVLOOP_BINDING_VERSIONS_H

#include "platform/config.h"

#include <lauxlib.h>
#include <lua.h>

/* Older releases do not tell when a finaliser is running, and then closing uses freed memory. */
#if LUA_VERSION_RELEASE_NUM < 50404
#error "evloop needs Lua 5.4.4 or later"
#elif LUA_MAXINTEGER < 0x7fffffffffffffff || LUA_FLOAT_TYPE == LUA_FLOAT_FLOAT
#error "evloop needs a Lua with 64-bit integers and floats, not LUA_32BITS"
#endif

#if LUA_VERSION_RELEASE_NUM == 50405
#define lua_closethread(co, from) lua_resetthread(co, from)
#elif LUA_VERSION_RELEASE_NUM < 50405
#define lua_closethread(co, from) lua_resetthread(co)
#endif

BEGIN_INTERNAL

/* Raises unless the module can run on this Lua, which may not be the one it was compiled for. */
void versions_check(lua_State *L);

END_INTERNAL

#endif
