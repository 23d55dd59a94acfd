/* ev.map: a task for each item, of which only a limited number exist at a time. */
#ifndef EVLOOP_SCHEDULER_COMBINATORS_MAP_H
#define EVLOOP_SCHEDULER_COMBINATORS_MAP_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg map_functions[];

END_INTERNAL

#endif
