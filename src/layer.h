/* All that evloop.core and a second C module know of each other. A *layer* recodes the bytes of a
 * socket stream, as TLS does. The core gives it a *carrier*, which moves the recoded bytes.
 *
 * The two modules are installed separately. Any change here, or to Slice, needs a new version. */
#ifndef EVLOOP_LAYER_H
#define EVLOOP_LAYER_H

#include "platform/descriptor.h"

#include <lua.h>

#define LAYER_VERSION 1

/* In the registry: a light userdata that points to the LayerHost. */
#define LAYER_HOST "evloop.layer_host"

/* The metatable of a userdata that holds a `Layer *`. The core's `add_layer` leaves NULL there. */
#define LAYER_BOX "evloop.layer"

/* Beside the errno values: `explain` has the words. */
#define ELAYER 100002

enum { LAYER_READABLE = 1, LAYER_WRITABLE = 2 };

typedef struct Carrier Carrier;

typedef struct Layer {
  const struct LayerKind *kind;
  Carrier *carrier;
  /* After EAGAIN, the events of which one must come. A read that gives bytes may set it too, if it
   * knows that the next would give EAGAIN. The core clears it before each call. */
  unsigned waits_for;
} Layer;

/* None of these blocks, and they may be called on any thread. Those that return an int give 0 or an
 * errno value. A write that is tried again starts with the same bytes. */
typedef struct LayerKind {
  int (*open)(Layer *layer);
  Transfer (*read)(Layer *layer, char *buffer, size_t size);
  Transfer (*write)(Layer *layer, const Slice *slices, int count);
  /* Tells the peer that nothing more will be written; if `closing`, nor read. */
  int (*end)(Layer *layer, bool closing);
  /* Gives the code of an ELAYER, and returns its message. */
  const char *(*explain)(Layer *layer, const char **code);
  void (*release)(Layer *layer); /* it does not use the carrier */
} LayerKind;

typedef struct LayerHost {
  int version; /* first in every version */
  Transfer (*receive)(Carrier *carrier, char *buffer, size_t size);
  Transfer (*send)(Carrier *carrier, const char *bytes, size_t size);
  /* The layer of the stream that is this argument, if it is open. It lasts until Lua code runs. */
  Layer *(*layer_of)(lua_State *L, int argument);
} LayerHost;

#endif
