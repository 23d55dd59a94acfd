/* readable and writable: promises for descriptors that belong to other libraries. */
#ifndef EVLOOP_IO_READINESS_H
#define EVLOOP_IO_READINESS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg readiness_functions[];

END_INTERNAL

#endif
