/* The transports for sockets, pipes, terminals and files. */
#ifndef EVLOOP_IO_TRANSPORTS_H
#define EVLOOP_IO_TRANSPORTS_H

#include "io/stream.h"

BEGIN_INTERNAL

extern const Transport tcp_transport, unix_transport, pipe_transport;

/* See file_transport.c. */
extern const Transport file_transport;

extern const luaL_Reg transports_functions[];

END_INTERNAL

#endif
