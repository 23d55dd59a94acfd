/* Closing a socket that has unread input, or that gets some later, resets the connection, and the
 * system drops what it has not yet delivered. So an orderly close first discards the input, and if
 * bytes are still on their way, a copy of the descriptor lingers and goes on discarding. */
#ifndef EVLOOP_IO_STREAM_LINGER_H
#define EVLOOP_IO_STREAM_LINGER_H

#include "io/stream/stream.h"

BEGIN_INTERNAL

/* For a stream that has given all its output to the system, and is about to be closed. It runs no
 * Lua code, and what lingers does not keep the loop alive. */
void stream_linger(Loop *loop, const Stream *stream);

END_INTERNAL

#endif
