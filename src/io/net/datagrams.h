/* UDP sockets. */
#ifndef EVLOOP_IO_NET_DATAGRAMS_H
#define EVLOOP_IO_NET_DATAGRAMS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg datagrams_functions[];

END_INTERNAL

#endif
