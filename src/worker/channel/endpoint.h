/* worker.channel. Each state reaches a channel through objects of its own, *endpoints*, which are
 * told by a notifier when it has changed. */
#ifndef EVLOOP_WORKER_CHANNEL_ENDPOINT_H
#define EVLOOP_WORKER_CHANNEL_ENDPOINT_H

#include "worker/channel/shared_channel.h"

BEGIN_INTERNAL

/* Returns NULL if the value is not an endpoint. */
SharedChannel *endpoint_channel(lua_State *L, Loop *loop, int index);
void endpoint_push(lua_State *L, Loop *loop, SharedChannel *channel);

END_INTERNAL

#endif
