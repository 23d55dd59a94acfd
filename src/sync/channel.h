/* Channels between tasks: a queue of messages, a line of receivers, and the senders that found no
 * room. */
#ifndef EVLOOP_SYNC_CHANNEL_H
#define EVLOOP_SYNC_CHANNEL_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg channel_functions[];

END_INTERNAL

#endif
