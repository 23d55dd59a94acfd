/* Among thousands of tasks, waking and resuming one is mostly a row of cache misses. These ask for
 * that memory ahead of time, so that the misses overlap. They change nothing. */
#ifndef EVLOOP_SCHEDULER_WARM_UP_H
#define EVLOOP_SCHEDULER_WARM_UP_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

enum { WARM_BATCH = 4, WARM_REACH = 4 * WARM_BATCH };

/* Call it before every WARM_BATCH tasks, while there are WARM_REACH in the list. */
void warm_up_tasks(List ready);

/* For the timers that are due. */
void warm_up_timers(lua_State *L, const Loop *loop, Nanos now);

END_INTERNAL

#endif
