/* Includes Lua, and gives every supported release of it the C API of the newest. */
#ifndef EVLOOP_BINDING_VERSIONS_H
#define EVLOOP_BINDING_VERSIONS_H

#include "platform/config.h"

#include <lauxlib.h>
#include <lua.h>

#if LUA_VERSION_RELEASE_NUM == 50405
#define lua_closethread(co, from) lua_resetthread(co, from)
#elif LUA_VERSION_RELEASE_NUM < 50405
#define lua_closethread(co, from) lua_resetthread(co)
#endif

#endif
