/* Looking up names: of this host, of addresses and of services. */
#ifndef EVLOOP_IO_NET_HOST_NAMES_H
#define EVLOOP_IO_NET_HOST_NAMES_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg host_names_functions[];

END_INTERNAL

#endif
