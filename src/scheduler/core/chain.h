/* :next, :catch and :finally. A chain is a task that waits for its source before it has a
 * coroutine, and gets one only if there is a handler to run. */
#ifndef EVLOOP_SCHEDULER_CORE_CHAIN_H
#define EVLOOP_SCHEDULER_CORE_CHAIN_H

#include "scheduler/core/task.h"

BEGIN_INTERNAL

/* For a chain that is ready: loads its handler and returns true, or settles it. */
bool chain_load(lua_State *L, Loop *loop, Task *task);

/* Pushes the function that made a chain which has not begun. */
void chain_push_spawner(lua_State *L, const Task *task);

extern const luaL_Reg chain_methods[];

END_INTERNAL

#endif
