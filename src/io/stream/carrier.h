/* A layer's *carrier* moves the bytes beneath it. There are two kinds: layered.c puts a layer into
 * a socket's stream, and stacked.c makes a new stream on top of another. */
#ifndef EVLOOP_IO_STREAM_CARRIER_H
#define EVLOOP_IO_STREAM_CARRIER_H

#include "io/stream/stream.h"

BEGIN_INTERNAL

_Static_assert(EVLOOP_ELAYER == ETRANSPORT, "a layer's errors are passed on as they are");

/* It is its stream's `state`. */
typedef struct evloop_Carrier Carrier;

struct evloop_Carrier {
  Stream *stream;
  evloop_Layer *layer; /* NULL once it is released */
  Transfer (*receive)(Carrier *carrier, char *buffer, size_t size);
  Transfer (*send)(Carrier *carrier, const evloop_Bytes *pieces, int count);
};

/* Offers the layer the first `most` bytes. */
static inline Transfer carrier_write(const Carrier *carrier, const Slice *slices, int count,
                                     size_t most) {
  evloop_Bytes pieces[MAX_SLICES];
  int used = 0;
  for (; used < count && most > 0; most -= pieces[used++].size)
    pieces[used] =
        (evloop_Bytes){slices[used].data, slices[used].size < most ? slices[used].size : most};
  return carrier->layer->kind->write(carrier->layer, pieces, used);
}

static inline int carrier_end(const Carrier *carrier, bool closing) {
  evloop_Layer *layer = carrier->layer;
  return layer->kind->end ? layer->kind->end(layer, closing) : 0;
}

/* evloop.h's `add_layer` and `open_layer`, for the stream at index 1. Each pushes its result. The
 * first has the label at index 2, and sets the flag as the stream takes the layer over. The second
 * has done that unless it raises. */
void layered_add(lua_State *L, Loop *loop, evloop_Layer *layer, bool *is_owned);
void stacked_open(lua_State *L, Loop *loop, evloop_Layer *layer, unsigned directions);

extern const Transport layered_transport;

Transfer stacked_look(evloop_Layer *layer, size_t size, evloop_Bytes *bytes);
void stacked_skip(evloop_Layer *layer, size_t size);

END_INTERNAL

#endif
