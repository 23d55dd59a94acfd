/* How a socket stream moves to another state. Its unread bytes go with it. Its output does not: the
 * system must have taken all of that, so none is lost even if the parcel never arrives. */
#include "io/stream/stream.h"

#include "platform/socket.h"

#include <stdlib.h>

#define MAX_DISCARDED_READS 256

typedef struct StreamParcel {
  const Transport *transport;
  int fd;
  Input input;
  uint64_t sent;
  bool at_end, end_delivered;
} StreamParcel;

static const char *prepare(lua_State *L, Loop *loop, void *object) {
  Stream *stream = object;
  if (stream->ending < CLOSING && (!stream_is_connection(stream) || stream->is_standard))
    return "it is not a two-way socket";
  if (stream->anchor && stream->ending == STAYS_OPEN) stream_flush_queue_now(L, loop, stream);
  return stream_handover_problem(stream);
}

static void pack(void *object, void *parcel) {
  Stream *stream = object;
  *(StreamParcel *)parcel = (StreamParcel){.transport = stream->transport,
                                           .fd = stream->watch.fd,
                                           .input = stream->input,
                                           .sent = stream->output.sent,
                                           .at_end = stream->at_end,
                                           .end_delivered = stream->end_delivered};
  stream->input = (Input){0};
  stream->moved = true;
  stream_release(stream->loop, stream);
}

static void create(lua_State *L, Loop *loop) { stream_new(L, loop); }

static void unpack(void *object, void *parcel) {
  Stream *stream = object;
  const StreamParcel *packed = parcel;
  stream->output.added = stream->output.sent = packed->sent; /* so that its close lingers */
  stream_attach(stream->loop, stream, packed->transport, packed->fd, IO_READ | IO_WRITE);
  stream->input = packed->input;
  stream->at_end = packed->at_end;
  stream->end_delivered = packed->end_delivered;
}

/* Input that is left in the socket would turn the close into a reset, which drops output. */
static void discard(void *parcel, bool forked) {
  StreamParcel *packed = parcel;
  char scratch[16 << 10];
  for (int reads = 0; !forked && packed->sent > 0 && reads < MAX_DISCARDED_READS; reads++)
    if (socket_receive(packed->fd, scratch, sizeof scratch, NULL) <= 0) break;
  socket_close(packed->fd);
  input_forget_search(&packed->input);
  free(packed->input.data);
}

const Mover stream_mover = {.module = "evloop.net",
                            .parcel_size = sizeof(StreamParcel),
                            .prepare = prepare,
                            .pack = pack,
                            .create = create,
                            .unpack = unpack,
                            .discard = discard};
