/* The functions beneath evloop.signal. */
#ifndef EVLOOP_IO_PROCESS_SIGNAL_WATCH_H
#define EVLOOP_IO_PROCESS_SIGNAL_WATCH_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg signal_watch_functions[];

END_INTERNAL

#endif
