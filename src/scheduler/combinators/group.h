/* ev.group: a body and the tasks that it spawns, which end together. */
#ifndef EVLOOP_SCHEDULER_COMBINATORS_GROUP_H
#define EVLOOP_SCHEDULER_COMBINATORS_GROUP_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg group_functions[];

END_INTERNAL

#endif
