/* worker.channel. Each state reaches a conduit through objects of its own, *ports*, which are told
 * by mail when it has changed. */
#ifndef EVLOOP_WORKER_CHANNEL_PORT_H
#define EVLOOP_WORKER_CHANNEL_PORT_H

#include "worker/channel/conduit.h"

BEGIN_INTERNAL

/* Returns NULL if the value is not a port. */
Conduit *port_conduit(lua_State *L, Loop *loop, int index);
void port_push(lua_State *L, Loop *loop, Conduit *conduit);

END_INTERNAL

#endif
