/* Promises that are fulfilled when a turn finds nothing else to do. */
#ifndef EVLOOP_SCHEDULER_CORE_IDLE_H
#define EVLOOP_SCHEDULER_CORE_IDLE_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* Fulfils the first of them, unless a task is ready. */
void idle_fire(lua_State *L, Loop *loop);

extern const luaL_Reg idle_functions[];

END_INTERNAL

#endif
