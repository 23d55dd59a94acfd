/* evloop.h's `add_layer`: a transport that puts a layer over a socket's transport. */
#include "io/stream/carrier.h"

#include <errno.h>
#include <stdlib.h>

typedef struct Layered {
  Carrier carrier;
  const Transport *beneath;
  uint64_t plain_until;   /* the output up to here was written before the layer came */
  bool blocked, received; /* in this call of the layer: the socket has no more; it had some */
} Layered;

/* The socket's `read_blocked` is not the stream's, as the layer may hold bytes of its own. */
static Transfer receive(Carrier *carrier, char *buffer, size_t size) {
  Layered *layered = (Layered *)carrier;
  if (layered->blocked) return -EAGAIN;
  Stream *stream = layered->carrier.stream;
  stream->read_blocked = false;
  Transfer count = layered->beneath->read(stream, buffer, size);
  layered->blocked = stream->read_blocked || count == -EAGAIN;
  layered->received |= count != -EAGAIN;
  stream->read_blocked = false;
  return count;
}

static Transfer send_pieces(Carrier *carrier, const evloop_Bytes *pieces, int count) {
  Slice slices[MAX_SLICES];
  if (count > MAX_SLICES) count = MAX_SLICES;
  for (int i = 0; i < count; i++) slices[i] = (Slice){pieces[i].data, pieces[i].size};
  return ((Layered *)carrier)->beneath->write(carrier->stream, slices, count);
}

static evloop_Layer *begin_call(Stream *stream) {
  Layered *layered = stream->state;
  layered->blocked = layered->received = false;
  layered->carrier.layer->waits_for = 0;
  return layered->carrier.layer;
}

static uint8_t events_for(const evloop_Layer *layer, uint8_t fallback) {
  uint8_t events = (layer->waits_for & EVLOOP_READABLE ? IO_READ : 0) |
                   (layer->waits_for & EVLOOP_WRITABLE ? IO_WRITE : 0);
  return events ? events : fallback;
}

/* No event will announce what the one direction has received on behalf of the other. */
static Transfer read_layer(Stream *stream, char *buffer, size_t size) {
  const Layered *layered = stream->state;
  evloop_Layer *layer = begin_call(stream);
  Transfer count = layer->kind->read(layer, buffer, size);
  stream->read_needs = events_for(layer, IO_READ);
  stream->read_blocked = layer->waits_for != 0;
  if (layered->received && stream->write_blocked && stream->write_needs & IO_READ) {
    stream->write_blocked = false;
    deferred_add(stream->loop, &stream->deferred);
  }
  return count;
}

static Transfer write_layer(Stream *stream, const Slice *slices, int count) {
  const Layered *layered = stream->state;
  evloop_Layer *layer = begin_call(stream);
  Transfer sent = carrier_write(&layered->carrier, slices, count, SIZE_MAX);
  stream->write_needs = events_for(layer, IO_WRITE);
  if (layered->received && (stream->readers.wanted || stream->uppers))
    deferred_add(stream->loop, &stream->deferred);
  return sent;
}

static int send_plain_text(lua_State *L, Layered *layered) {
  Output *output = &layered->carrier.stream->output;
  while (output->sent < layered->plain_until) {
    Slice slices[MAX_SLICES];
    output_peek(output, slices);
    uint64_t left = layered->plain_until - output->sent;
    if (left < slices->size) slices->size = (size_t)left;
    Transfer sent = layered->beneath->write(layered->carrier.stream, slices, 1);
    if (sent < 0) return (int)-sent;
    output_advance(L, layered->carrier.stream->loop, output, (size_t)sent);
  }
  return 0;
}

static int open_layer(lua_State *L, Stream *stream) {
  evloop_Layer *layer = begin_call(stream);
  int error = send_plain_text(L, stream->state);
  if (!error && layer->kind->open) error = layer->kind->open(layer);
  stream->write_needs = events_for(layer, IO_WRITE);
  stream->read_blocked = false;
  return error;
}

static int end_layer(Stream *stream, bool closing) {
  evloop_Layer *layer = begin_call(stream);
  int error = carrier_end(stream->state, closing);
  stream->write_needs = events_for(layer, IO_WRITE);
  return error;
}

static int shut_layer_down(Stream *stream) {
  const Layered *layered = stream->state;
  int error = end_layer(stream, false);
  return error ? error : layered->beneath->shutdown(stream);
}

static bool prepare_close(Stream *stream) { return end_layer(stream, true) != EAGAIN; }

static int close_layer(Stream *stream) {
  Layered *layered = stream->state;
  layered->carrier.layer->kind->release(layered->carrier.layer);
  stream->transport = layered->beneath;
  stream->state = NULL;
  free(layered);
  return stream->transport->close(stream);
}

static const char *explain(Stream *stream, const char **code) {
  evloop_Layer *layer = ((Carrier *)stream->state)->layer;
  return layer->kind->explain(layer, code);
}

const Transport layered_transport = {.kind = STREAM_KIND("tls"),
                                     .is_socket = true,
                                     .read = read_layer,
                                     .write = write_layer,
                                     .open = open_layer,
                                     .shutdown = shut_layer_down,
                                     .close = close_layer,
                                     .prepare_close = prepare_close,
                                     .explain = explain};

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
  if (stream->readers.requests || stream->uppers) return "a read of plain text is pending";
  *code = "eof";
  return stream->at_end ? "the peer has ended the stream" : NULL;
}

void layered_add(lua_State *L, Loop *loop, evloop_Layer *layer, bool *is_owned) {
  const char *code, *problem = why_unsuitable(L, loop);
  if (problem) luaL_error(L, "%s", problem);
  Stream *stream = lua_touserdata(L, 1);
  problem = why_not_ready(stream, &code);
  if (problem) {
    stream_abort(L, loop, stream);
    error_push(L, code, "%s: %s", lua_tostring(L, 2), problem);
    if (stream->at_end || stream->departed) stream_note_departure(L, stream);
    promise_wrap(L, loop, REJECTED);
    return;
  }
  Layered *layered = malloc(sizeof *layered);
  if (!layered) raise_no_memory(L);
  *layered = (Layered){.carrier = {stream, layer, receive, send_pieces},
                       .beneath = stream->transport,
                       .plain_until = stream->output.added};
  layer->carrier = stream->state = &layered->carrier;
  *is_owned = true;
  stream->layered_at = stream->origins.position;
  stream->transport = &layered_transport;
  stream->handle.kind = &layered_transport.kind;
  user_value_copy(L, 1, STREAM_LABEL, 2);
  lua_pushvalue(L, 1);
  stream_open(L, loop, stream);
}

INTERNAL const Function layered_functions[] = {{"layer_misfit", layer_misfit, READS}, {0}};
