/* The methods that every kind of worker has, and those of jobs. */
#ifndef EVLOOP_WORKER_WORKER_API_H
#define EVLOOP_WORKER_WORKER_API_H

#include "scheduler/task.h"

BEGIN_INTERNAL

void workers_init(void);

/* Raises the error of a worker that is closed. */
_Noreturn void worker_refuse(lua_State *L);

END_INTERNAL

#endif
