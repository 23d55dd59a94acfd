/* The functions beneath evloop.fs. Each but `file_stamp` is one call on the pool. */
#ifndef EVLOOP_IO_FS_FILES_H
#define EVLOOP_IO_FS_FILES_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg files_functions[];

END_INTERNAL

#endif
