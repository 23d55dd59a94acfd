/* now and sleep. A sleep's deadline is fixed by the call, but it is among the timers only while it
 * has waiters. sleep(0) needs no clock: it is a *tick*, which the next turn settles. */
#ifndef EVLOOP_SCHEDULER_CORE_SLEEP_H
#define EVLOOP_SCHEDULER_CORE_SLEEP_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* For a pending sleep whose time has come, its deadline; for any other promise, NEVER. */
Nanos sleep_overdue_since(const Loop *loop, const Promise *promise);

/* The sleep whose timer this is, or NULL. */
Promise *sleep_of(Timer *timer);

/* Settles the ticks that are waited for. */
void sleep_fire_ticks(lua_State *L, Loop *loop);

extern const luaL_Reg sleep_functions[];

END_INTERNAL

#endif
