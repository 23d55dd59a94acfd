/* UDP sockets. */
#ifndef EVLOOP_IO_DATAGRAMS_H
#define EVLOOP_IO_DATAGRAMS_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg datagrams_functions[];

END_INTERNAL

#endif
