/* await_all, await_any, await_all_settled, race and first. Each waits for its inputs from the
 * call, or, if one of them takes something, from when it is wanted itself. When its last waiter
 * leaves it leaves them too, and it takes them up again if awaited. */
#ifndef EVLOOP_SCHEDULER_COMBINATORS_COMBINATORS_H
#define EVLOOP_SCHEDULER_COMBINATORS_COMBINATORS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg combinator_functions[];

END_INTERNAL

#endif
