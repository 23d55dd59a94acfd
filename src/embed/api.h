/* The table of functions that evloop.h describes, and what of it Lua code gets. */
#ifndef EVLOOP_EMBED_API_H
#define EVLOOP_EMBED_API_H

#include "scheduler/driver.h"

BEGIN_INTERNAL

/* Puts the table in the registry. */
void api_publish(lua_State *L);

END_INTERNAL

#endif
