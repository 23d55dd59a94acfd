/* Connecting to one address. */
#ifndef EVLOOP_IO_CONNECT_H
#define EVLOOP_IO_CONNECT_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg connect_functions[];

END_INTERNAL

#endif
