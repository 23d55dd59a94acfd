/* evloop.h's `open_layer`: an *upper* stream, whose layer takes from the buffer of a *lower* one,
 * and adds to its queue. The upper has no descriptor. It keeps the lower alive, and while it is
 * open the lower lists it, watches on its behalf and wakes it. Its bytes count as sent once the
 * lower has them. */
#include "io/stream/carrier.h"

#include "platform/errors.h"
#include "scheduler/driver.h"

#include <errno.h>

/* Calls go down the whole stack. */
#define MAX_HEIGHT 16

/* The lower takes no more while it has this much to send, and a layer is offered half of it. */
#define MAX_QUEUED ((size_t)128 << 10)

/* For fewer bytes than this, a copy costs less than the system call that reading ahead saves. */
#define DIRECT_SIZE (BLOCK_SIZE / 4)

/* A layer that reads this often without a result lets the loop take a turn. */
#define MAX_READS_IN_A_CALL 32

typedef struct Upper {
  Stream stream;
  Carrier carrier;
  Stream *lower;
  Link link;    /* in the lower's `uppers` */
  int reads;    /* of the lower, in this call of the layer */
  bool refused; /* in this call, the lower could not go on, and it will tell when it can */
  bool ended, unlimited;
  bool blames_lower; /* for its ETRANSPORT */
  bool owns_lower;
  Nanos idle_limit; /* for a lower that it owns, at the end of its own input */
} Upper;

static Upper *upper_of(Carrier *carrier) { return CONTAINER_OF(carrier, Upper, carrier); }
static Stream *stream_of(Link *link) { return &CONTAINER_OF(link, Upper, link)->stream; }

Stream *stacked_lower(const Stream *stream) { return ((const Upper *)stream)->lower; }

static bool takes_writes(const Stream *stream) {
  return stream->ending == STAYS_OPEN && !stream->write_error;
}

static bool is_full(const Stream *lower) { return output_size(&lower->output) >= MAX_QUEUED; }

/* An error of 0 stands for a lower that is closed or shut down. */
static Transfer pass_on(Upper *upper, int error) {
  if (error && (error < ETRANSPORT || error == ESTALLED)) return -error;
  upper->blames_lower = true;
  return -ETRANSPORT;
}

/* Reading */

/* The lower's own readers may be waiting for what the upper has brought in, or for the end. */
static void note_read(Upper *upper) {
  Stream *lower = upper->lower;
  upper->reads++;
  lower->tried_reader = 0;
  if (lower->readers.wanted) deferred_add(lower->loop, &lower->deferred);
}

static Transfer fill_lower(Upper *upper, size_t size) {
  Stream *lower = upper->lower;
  if (lower->ending >= CLOSING) return pass_on(upper, 0);
  while (input_size(&lower->input) < size) {
    if (lower->at_end) return 0;
    if (lower->read_error) return pass_on(upper, lower->read_error);
    if (upper->reads >= MAX_READS_IN_A_CALL) return -EAGAIN;
    upper->refused = lower->opening || !stream_fill(lower->loop, lower);
    if (upper->refused) return -EAGAIN;
    note_read(upper);
  }
  return (Transfer)input_size(&lower->input);
}

Transfer stacked_look(evloop_Layer *layer, size_t size, evloop_Bytes *bytes) {
  *bytes = (evloop_Bytes){"", 0};
  const Stream *stream = layer->carrier->stream;
  if (!stream_is_stacked(stream) || !stream->can_read) return -EINVAL;
  Upper *upper = upper_of(layer->carrier);
  Transfer count = fill_lower(upper, size ? size : 1);
  if (count > 0) *bytes = (evloop_Bytes){input_bytes(&upper->lower->input), (size_t)count};
  return count;
}

void stacked_skip(evloop_Layer *layer, size_t size) {
  Stream *stream = layer->carrier->stream;
  if (stream_is_stacked(stream)) stream_skip(stream->loop, stacked_lower(stream), size);
}

static bool can_read_directly(const Upper *upper) {
  const Stream *lower = upper->lower;
  return input_size(&lower->input) == 0 && lower->ending < CLOSING && !lower->opening &&
         !lower->read_blocked && !lower->at_end && !lower->read_error &&
         upper->reads < MAX_READS_IN_A_CALL;
}

static Transfer receive(Carrier *carrier, char *buffer, size_t size) {
  Upper *upper = upper_of(carrier);
  Stream *lower = upper->lower;
  if (!upper->stream.can_read) return -EINVAL;
  if (size >= DIRECT_SIZE && can_read_directly(upper)) {
    Transfer count = stream_read_into(lower, buffer, size);
    if (count != -EAGAIN) note_read(upper);
    if (count > 0) {
      lower->origins.position += (size_t)count;
      return count;
    }
  }
  Transfer count = fill_lower(upper, 1);
  if (count <= 0) return count;
  if (size > (size_t)count) size = (size_t)count;
  memcpy(buffer, input_bytes(&lower->input), size);
  stream_skip(lower->loop, lower, size);
  return (Transfer)size;
}

static Upper *begin_call(Stream *stream) {
  Upper *upper = (Upper *)stream;
  upper->reads = 0;
  upper->refused = false;
  return upper;
}

/* Nothing will wake a layer that has stopped for a reason of its own. */
static Transfer end_call(Upper *upper, Transfer result) {
  if (result != -EAGAIN || upper->refused || upper->unlimited) return result;
  return stream_retry_next_turn(upper->stream.loop, &upper->stream) ? -EAGAIN : -ENOMEM;
}

static Transfer read_layer(Stream *stream, char *buffer, size_t size) {
  Upper *upper = begin_call(stream);
  evloop_Layer *layer = upper->carrier.layer;
  Transfer count = layer->kind->read(layer, buffer, size);
  if (count == 0 && upper->owns_lower) {
    upper->owns_lower = false;
    stream_set_idle(stream->loop, upper->lower, upper->idle_limit);
  }
  if (count == -EAGAIN) input_shrink(blocks_of(stream->loop), &upper->lower->input);
  return end_call(upper, count);
}

bool stacked_awaits_input(const Stream *lower) {
  LIST_EACH(link, lower->uppers) {
    const Stream *upper = stream_of(link);
    if (upper->read_blocked && (upper->readers.wanted || stacked_awaits_input(upper))) return true;
  }
  return false;
}

void stacked_wake_readers(Loop *loop, const Stream *lower) {
  LIST_EACH(link, lower->uppers) {
    Stream *upper = stream_of(link);
    if (!upper->read_blocked) continue;
    upper->read_blocked = false;
    if (upper->readers.wanted) deferred_add(loop, &upper->deferred);
    stacked_wake_readers(loop, upper);
  }
}

/* Writing */

static Transfer send_pieces(Carrier *carrier, const evloop_Bytes *pieces, int count) {
  Upper *upper = upper_of(carrier);
  Stream *lower = upper->lower;
  if (!upper->stream.can_write) return -EINVAL;
  if (!takes_writes(lower)) return pass_on(upper, lower->write_error);
  if (!upper->unlimited && !lower->anchor) return -EINVAL; /* it is called from `read` */
  upper->refused = !upper->unlimited && is_full(lower);
  if (upper->refused) return -EAGAIN;
  uint64_t before = lower->output.added;
  for (int i = 0; i < count; i++) {
    if (output_copy(lower->loop, &lower->output, pieces[i])) continue;
    lower->write_error = ENOMEM; /* it has a part of a message */
    return -ENOMEM;
  }
  return (Transfer)(lower->output.added - before);
}

static Transfer write_layer(Stream *stream, const Slice *slices, int count) {
  Upper *upper = begin_call(stream);
  return end_call(upper, carrier_write(&upper->carrier, slices, count, MAX_QUEUED / 2));
}

static int end_layer(Stream *stream) {
  Upper *upper = begin_call(stream);
  if (upper->ended || !stream->can_write) return 0;
  int error = (int)-end_call(upper, -carrier_end(&upper->carrier, stream->ending == CLOSING));
  upper->ended = !error;
  return error;
}

static void push_lower(lua_State *L, const Stream *stream) {
  anchor_push(L, stream->anchor);
  lua_getiuservalue(L, -1, STREAM_LOWER);
  lua_replace(L, -2);
}

void stacked_before_send(lua_State *L, Loop *loop, Stream *stream) {
  Stream *lower = stacked_lower(stream);
  if (!stream->can_write || !takes_writes(lower) || is_full(lower)) return;
  push_lower(L, stream);
  stream_begin_write(L, loop, lower, lua_gettop(L));
  lua_pop(L, 1);
}

void stacked_take_failure(lua_State *L, Loop *loop, Stream *stream) {
  const Stream *lower = stacked_lower(stream);
  if (!lower->failed || lower->write_error != stream->write_error) return;
  if (stream->write_error == ETRANSPORT && !((Upper *)stream)->blames_lower) return;
  push_lower(L, stream);
  lua_getiuservalue(L, -1, STREAM_FAILURE);
  failure_observe(L, loop, lua_gettop(L));
  lua_pop(L, 2);
}

/* Not in this turn, or a fast source and a fast peer would keep the loop from all else. */
void stacked_wake_writers(Loop *loop, const Stream *lower) {
  if (takes_writes(lower) && is_full(lower)) return;
  LIST_EACH(link, lower->uppers) {
    Stream *upper = stream_of(link);
    if (!upper->write_blocked) continue;
    if (!takes_writes(lower) || !stream_retry_next_turn(loop, upper))
      deferred_add(loop, &upper->deferred);
  }
}

/* Life */

static const char *explain(Stream *stream, const char **code) {
  const Upper *upper = (Upper *)stream;
  Stream *lower = upper->lower;
  evloop_Layer *layer = upper->carrier.layer;
  if (layer && !upper->blames_lower) return layer->kind->explain(layer, code);
  if (lower->ending != CLOSED &&
      (lower->read_error == ETRANSPORT || lower->write_error == ETRANSPORT))
    return lower->transport->explain(lower, code);
  *code = "closed";
  return lower->ending < CLOSING ? "the stream beneath is shut down"
                                 : "the stream beneath is closed";
}

static void hand_down(Loop *loop, Stream *stream) {
  stacked_hand_down(loop, stream);
  Upper *upper = (Upper *)stream;
  if (!stream->can_write || stream->failed) return;
  upper->unlimited = true;
  int error;
  for (uint64_t before = stream->output.sent;
       (error = stream_send(NULL, loop, stream)) == EAGAIN && stream->output.sent > before;)
    before = stream->output.sent;
  if (!error && stream->ending != STAYS_OPEN) end_layer(stream);
  if (error) stream_report_undelivered(stream, error);
  output_discard(NULL, loop, &stream->output);
}

void stacked_hand_down(Loop *loop, const Stream *lower) {
  LIST_EACH(link, lower->uppers) hand_down(loop, stream_of(link));
}

/* An open lower is older, and so has done this already. */
static void finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  (void)give_up_at;
  hand_down(loop, CONTAINER_OF(handle, Stream, handle));
}

static int close_layer(Stream *stream) {
  Upper *upper = (Upper *)stream;
  upper->carrier.layer->kind->release(upper->carrier.layer);
  upper->carrier.layer = NULL;
  list_remove(&upper->lower->uppers, &upper->link);
  if (!loop_takes_calls(stream->loop)) return 0;
  if (upper->owns_lower) stream_discard(stream->loop, upper->lower);
  stream_watch(stream->loop, upper->lower);
  return 0;
}

void stacked_own_lower(Stream *stream, Nanos idle_limit) {
  Upper *upper = (Upper *)stream;
  upper->owns_lower = true;
  upper->idle_limit = idle_limit;
}

const Transport stacked_transport = {.kind = {.name = "layer",
                                              .describe = stream_describe,
                                              .abort = stream_abort_handle,
                                              .finish = finish,
                                              .abandon = stream_abandon},
                                     .read = read_layer,
                                     .write = write_layer,
                                     .shutdown = end_layer,
                                     .close = close_layer,
                                     .explain = explain};

void stacked_open(lua_State *L, Loop *loop, evloop_Layer *layer, unsigned directions) {
  Stream *lower = lua_touserdata(L, 1);
  bool reads = directions & EVLOOP_READABLE, writes = directions & EVLOOP_WRITABLE;
  int height = 1;
  for (const Stream *below = lower; stream_is_stacked(below); below = stacked_lower(below))
    height++;
  if (height > MAX_HEIGHT) luaL_error(L, "a stream can have at most %d on top of it", MAX_HEIGHT);
  if (reads && !lower->can_read) luaL_error(L, "the stream is only for writing");
  if (writes && !lower->can_write) luaL_error(L, "the stream is only for reading");
  loop_check_open(L, loop);
  Upper *upper = stream_new_sized(L, loop, sizeof *upper);
  Stream *stream = &upper->stream;
  user_value_copy(L, -1, STREAM_LOWER, 1);
  upper->carrier = (Carrier){stream, layer, receive, send_pieces};
  upper->lower = lower;
  layer->carrier = stream->state = &upper->carrier;
  stream->served = lower->served;
  list_append(&lower->uppers, &upper->link);
  stream_attach(loop, stream, &stacked_transport, -1,
                (reads ? IO_READ : 0) | (writes ? IO_WRITE : 0));
}
