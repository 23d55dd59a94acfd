/* For evloop's own Lua code: a promise that another has settled, which observes nothing, and does
 * not keep cancellation from passing down to the other. */
#ifndef EVLOOP_SCHEDULER_COMBINATORS_WHEN_SETTLED_H
#define EVLOOP_SCHEDULER_COMBINATORS_WHEN_SETTLED_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg when_settled_functions[];

END_INTERNAL

#endif
