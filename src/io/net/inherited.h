/* Handles for sockets that were opened elsewhere. Each function pushes one that owns `fd`. If it
 * raises, the descriptor is still the caller's. */
#ifndef EVLOOP_IO_NET_INHERITED_H
#define EVLOOP_IO_NET_INHERITED_H

#include "io/stream/stream.h"

BEGIN_INTERNAL

void listener_inherit(lua_State *L, Loop *loop, int fd, const Transport *transport);
void datagrams_inherit(lua_State *L, Loop *loop, int fd);

END_INTERNAL

#endif
