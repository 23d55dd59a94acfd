/* Standard input, output and error, as streams. */
#ifndef EVLOOP_IO_STREAM_STANDARD_STREAMS_H
#define EVLOOP_IO_STREAM_STANDARD_STREAMS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg standard_streams_functions[];

END_INTERNAL

#endif
