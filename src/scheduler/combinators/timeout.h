/* timeout: a promise that settles as its input does, unless its own timer fires first. */
#ifndef EVLOOP_SCHEDULER_COMBINATORS_TIMEOUT_H
#define EVLOOP_SCHEDULER_COMBINATORS_TIMEOUT_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg timeout_functions[];

END_INTERNAL

#endif
