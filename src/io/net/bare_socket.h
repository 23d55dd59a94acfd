/* What evloop.socket needs beyond streams. A *bare socket* is set up one call at a time, as
 * LuaSocket's are. Its calls never wait: `readable` says when to try again. Once it has begun to
 * connect, a stream takes it over. */
#ifndef EVLOOP_IO_NET_BARE_SOCKET_H
#define EVLOOP_IO_NET_BARE_SOCKET_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

extern const luaL_Reg bare_socket_functions[];

END_INTERNAL

#endif
