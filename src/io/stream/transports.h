/* The transports for sockets, pipes, terminals and files. */
#ifndef EVLOOP_IO_STREAM_TRANSPORTS_H
#define EVLOOP_IO_STREAM_TRANSPORTS_H

#include "io/stream/stream.h"

BEGIN_INTERNAL

extern const Transport tcp_transport, unix_transport, pipe_transport, terminal_transport;

/* For a pipe that blocks, and whose flags are shared with other processes. */
extern const Transport shared_pipe_transport;

/* See file_transport.c. */
extern const Transport file_transport;

END_INTERNAL

#endif
