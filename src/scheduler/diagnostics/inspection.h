/* The functions beneath evloop.debug. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_INSPECTION_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_INSPECTION_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg inspection_functions[];

END_INTERNAL

#endif
