/* The functions beneath evloop.debug. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSIS_H
#define EVLOOP_SCHEDULER_DIAGNOSIS_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg diagnosis_functions[];

END_INTERNAL

#endif
