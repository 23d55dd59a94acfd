/* Connecting to one address. */
#ifndef EVLOOP_IO_NET_CONNECT_H
#define EVLOOP_IO_NET_CONNECT_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg connect_functions[];

END_INTERNAL

#endif
