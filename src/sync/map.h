/* ev.map: a task for each item, of which only a limited number exist at a time. */
#ifndef EVLOOP_SYNC_MAP_H
#define EVLOOP_SYNC_MAP_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg map_functions[];

END_INTERNAL

#endif
