/* The core's side of layer.h: a transport that puts a layer over a socket's transport. */
#include "io/stream/stream.h"
#include "scheduler/driver.h"

#include "layer.h"

#include <errno.h>
#include <stdlib.h>

_Static_assert(ELAYER == ETRANSPORT, "a layer's errors are passed on as they are");

struct Carrier {
  Stream *stream;
  const Transport *beneath;
  Layer *layer;
  uint64_t plain_until;   /* the output up to here was written before the layer came */
  bool blocked, received; /* in this call of the layer: the socket has no more; it had some */
};

/* The socket's `read_blocked` is not the stream's, as the layer may hold bytes of its own. */
static Transfer receive(Carrier *carrier, char *buffer, size_t size) {
  if (carrier->blocked) return -EAGAIN;
  Stream *stream = carrier->stream;
  stream->read_blocked = false;
  Transfer count = carrier->beneath->read(stream, buffer, size);
  carrier->blocked = stream->read_blocked || count == -EAGAIN;
  carrier->received |= count != -EAGAIN;
  stream->read_blocked = false;
  return count;
}

static Transfer send_bytes(Carrier *carrier, const char *bytes, size_t size) {
  return carrier->beneath->write(carrier->stream, &(Slice){bytes, size}, 1);
}

static Layer *begin_call(Stream *stream) {
  Carrier *carrier = stream->state;
  carrier->blocked = carrier->received = false;
  carrier->layer->waits_for = 0;
  return carrier->layer;
}

static uint8_t events_for(const Layer *layer, uint8_t fallback) {
  uint8_t events = (layer->waits_for & LAYER_READABLE ? IO_READ : 0) |
                   (layer->waits_for & LAYER_WRITABLE ? IO_WRITE : 0);
  return events ? events : fallback;
}

/* No event will announce what the one direction has received on behalf of the other. */
static Transfer read_layer(Stream *stream, char *buffer, size_t size) {
  const Carrier *carrier = stream->state;
  Layer *layer = begin_call(stream);
  Transfer count = layer->kind->read(layer, buffer, size);
  stream->read_needs = events_for(layer, IO_READ);
  stream->read_blocked = layer->waits_for != 0;
  if (carrier->received && stream->write_blocked && stream->write_needs & IO_READ) {
    stream->write_blocked = false;
    deferred_add(stream->loop, &stream->deferred);
  }
  return count;
}

static Transfer write_layer(Stream *stream, const Slice *slices, int count) {
  const Carrier *carrier = stream->state;
  Layer *layer = begin_call(stream);
  Transfer sent = layer->kind->write(layer, slices, count);
  stream->write_needs = events_for(layer, IO_WRITE);
  if (carrier->received && stream->readers.wanted) deferred_add(stream->loop, &stream->deferred);
  return sent;
}

static int send_plain_text(lua_State *L, Carrier *carrier) {
  Output *output = &carrier->stream->output;
  while (output->sent < carrier->plain_until) {
    Slice slices[MAX_SLICES];
    output_peek(output, slices);
    uint64_t left = carrier->plain_until - output->sent;
    Transfer sent = send_bytes(carrier, slices->data, left < slices->size ? left : slices->size);
    if (sent < 0) return (int)-sent;
    output_advance(L, carrier->stream->loop, output, (size_t)sent);
  }
  return 0;
}

static int open_layer(lua_State *L, Stream *stream) {
  Layer *layer = begin_call(stream);
  int error = send_plain_text(L, stream->state);
  if (!error) error = layer->kind->open(layer);
  stream->write_needs = events_for(layer, IO_WRITE);
  stream->read_blocked = false;
  return error;
}

static int end_layer(Stream *stream, bool closing) {
  Layer *layer = begin_call(stream);
  int error = layer->kind->end(layer, closing);
  stream->write_needs = events_for(layer, IO_WRITE);
  return error;
}

static int shut_layer_down(Stream *stream) {
  const Carrier *carrier = stream->state;
  int error = end_layer(stream, false);
  return error ? error : carrier->beneath->shutdown(stream);
}

static bool prepare_close(Stream *stream) { return end_layer(stream, true) != EAGAIN; }

static int close_layer(Stream *stream) {
  Carrier *carrier = stream->state;
  carrier->layer->kind->release(carrier->layer);
  stream->transport = carrier->beneath;
  stream->state = NULL;
  free(carrier);
  return stream->transport->close(stream);
}

static const char *explain(Stream *stream, const char **code) {
  Layer *layer = ((Carrier *)stream->state)->layer;
  return layer->kind->explain(layer, code);
}

static const Transport layered_transport = {.kind = STREAM_KIND("tls"),
                                            .is_socket = true,
                                            .read = read_layer,
                                            .write = write_layer,
                                            .open = open_layer,
                                            .shutdown = shut_layer_down,
                                            .close = close_layer,
                                            .prepare_close = prepare_close,
                                            .explain = explain};

static Layer *layer_of(lua_State *L, int argument) {
  const Stream *stream = object_check(L, loop_find(L), argument, &stream_class);
  if (stream->transport != &layered_transport || stream->opening) return NULL;
  return ((Carrier *)stream->state)->layer;
}

void layered_publish(lua_State *L) {
  static const LayerHost host = {LAYER_VERSION, receive, send_bytes, layer_of};
  lua_pushlightuserdata(L, (void *)&host);
  lua_setfield(L, LUA_REGISTRYINDEX, LAYER_HOST);
}

/* Why the value at index 1 can never take a layer, or NULL. */
static const char *why_unsuitable(lua_State *L, Loop *loop) {
  const Stream *stream = object_test(L, loop, 1, &stream_class);
  if (!stream) return "stream expected";
  if (stream->transport == &layered_transport) return "the stream has TLS already";
  return stream_is_connection(stream) ? NULL : "the stream is not a two-way socket";
}

static int layer_misfit(lua_State *L, Loop *loop) {
  lua_pushstring(L, why_unsuitable(L, loop));
  return 1;
}

/* Why the stream cannot take a layer now, or NULL. Whoever is on the network's path could have sent
 * the unread bytes, which would then pass for the peer's. */
static const char *why_not_ready(const Stream *stream, const char **code) {
  *code = "closed";
  if (stream->ending >= CLOSING) return "the stream is closed";
  if (stream->ending != STAYS_OPEN) return "the stream is shut down";
  if (stream->write_error || stream->read_error) return "the stream has failed";
  *code = "tls";
  if (input_size(&stream->input) > 0) return "the stream has unread plain text";
  if (stream->readers.requests) return "a read of plain text is pending";
  *code = "eof";
  return stream->at_end ? "the peer has ended the stream" : NULL;
}

/* Takes a stream, a LAYER_BOX and what errors start with. Returns a promise of the stream. */
static int add_layer(lua_State *L, Loop *loop) {
  Layer **box = luaL_checkudata(L, 2, LAYER_BOX);
  const char *code, *label = luaL_checkstring(L, 3), *problem = why_unsuitable(L, loop);
  luaL_argcheck(L, !problem, 1, problem);
  if (!*box) return luaL_argerror(L, 2, "the layer is in use");
  Stream *stream = lua_touserdata(L, 1);
  problem = why_not_ready(stream, &code);
  if (problem) {
    stream_abort(L, loop, stream);
    error_push(L, code, "%s: %s", label, problem);
    if (stream->at_end || stream->departed) stream_note_departure(L, stream);
    promise_wrap(L, loop, REJECTED);
    return 1;
  }
  Carrier *carrier = malloc(sizeof *carrier);
  if (!carrier) raise_no_memory(L);
  *carrier = (Carrier){.stream = stream,
                       .beneath = stream->transport,
                       .layer = *box,
                       .plain_until = stream->output.added};
  *box = NULL;
  carrier->layer->carrier = carrier;
  stream->layered_at = stream->origins.position;
  stream->state = carrier;
  stream->transport = &layered_transport;
  stream->handle.kind = &layered_transport.kind;
  lua_settop(L, 3);
  lua_setiuservalue(L, 1, STREAM_LABEL);
  lua_pushvalue(L, 1);
  stream_open(L, loop, stream);
  return 1;
}

INTERNAL const Function layered_functions[] = {
    {"layer_misfit", layer_misfit, READS}, {"add_layer", add_layer, MUTATES}, {0}};
