/* Semaphores and mutexes. A permit is an object that gives itself back when it is closed. */
#ifndef EVLOOP_SYNC_SEMAPHORE_H
#define EVLOOP_SYNC_SEMAPHORE_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg semaphore_functions[];

END_INTERNAL

#endif
