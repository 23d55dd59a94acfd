/* Listening sockets. */
#ifndef EVLOOP_IO_NET_LISTENER_H
#define EVLOOP_IO_NET_LISTENER_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg listener_functions[];

END_INTERNAL

#endif
