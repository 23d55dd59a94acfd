/* The table of functions that evloop.h describes, and what of it Lua code gets. */
#ifndef EVLOOP_EMBED_API_H
#define EVLOOP_EMBED_API_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* Puts the table in the registry. */
void api_publish(lua_State *L);

extern const luaL_Reg api_functions[];

END_INTERNAL

#endif
