/* Child processes. A child is anchored until it has been reaped. */
#ifndef EVLOOP_IO_PROCESS_PROCESS_H
#define EVLOOP_IO_PROCESS_PROCESS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg process_functions[];

END_INTERNAL

#endif
