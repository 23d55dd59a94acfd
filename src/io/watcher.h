/* Watching a file or a directory, where the system tells of changes. */
#ifndef EVLOOP_IO_WATCHER_H
#define EVLOOP_IO_WATCHER_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg watcher_functions[];

END_INTERNAL

#endif
