/* Watching a file or a directory. Where the system does not tell of changes, Lua code looks for
 * them and reports them here. */
#ifndef EVLOOP_IO_FS_WATCHER_H
#define EVLOOP_IO_FS_WATCHER_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg watcher_functions[];

END_INTERNAL

#endif
