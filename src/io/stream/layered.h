/* The core's side of layer.h: a transport that puts a layer over a socket's transport. */
#ifndef EVLOOP_IO_STREAM_LAYERED_H
#define EVLOOP_IO_STREAM_LAYERED_H

#include "io/stream/stream.h"

BEGIN_INTERNAL

/* Puts the LayerHost in the registry. */
void layered_publish(lua_State *L);

END_INTERNAL

#endif
