/* `pipe_to`. A *relay* is a request in the queue of its source's readers, and is wanted from its
 * call until it settles. It moves one *piece* at a time from the source's buffer to the
 * destination's queue, and takes the next when the system has that. It keeps the piece meanwhile,
 * so that what a broken destination drops can go back to the source.
 *
 * When neither stream holds any bytes, and many are flowing, the kernel moves them if it can. */
#include "io/stream/stream.h"

#include "io/fs/file_position.h"
#include "platform/zero_copy.h"

#include <errno.h>

/* After this many bytes or steps at one go, the loop takes a turn. */
#define MAX_BYTES_IN_A_ROW ((size_t)4 << 20)
#define MAX_STEPS_IN_A_ROW 32

/* For fewer bytes than this, copying costs less than setting a shortcut up. */
#define BULK_SIZE (BLOCK_SIZE / 2)

#define SMALL_PIECE_SIZE 32

/* Each write to a file is a trip to the thread pool, so it is worth gathering this much. */
#define FILE_PIECE_SIZE ((size_t)512 << 10)

/* What the table in a relay's first user value holds. */
enum { DESTINATION = 1, PIECE };

typedef struct Relay {
  Request request;
  Link link; /* in the destination's `relays` */
  Stream *destination;
  uint64_t moved, limit; /* the first includes the piece */
  Span piece;
  uint64_t piece_end; /* in the destination's output */
  bool waits;         /* for the piece to be sent */
  Stretch stretch;
  bool is_bulk, lacks_shortcut;
} Relay;

static Stream *source_of(const Relay *relay) {
  return CONTAINER_OF(relay->request.queue, Stream, readers);
}

static size_t at_most(const Relay *relay, size_t size) {
  return relay->limit - relay->moved < size ? (size_t)(relay->limit - relay->moved) : size;
}

static bool piece_is_sent(const Relay *relay) {
  return relay->destination->output.sent >= relay->piece_end;
}

static bool takes_writes(const Stream *stream) {
  return stream->ending == STAYS_OPEN && !stream->failed;
}

static void push_held(lua_State *L, const Relay *relay, int which) {
  promise_push_user_value(L, &relay->request.promise, 1);
  lua_rawgeti(L, -1, which);
  lua_replace(L, -2);
}

/* Pops the piece, or false. */
static void hold_piece(lua_State *L, const Relay *relay) {
  promise_push_user_value(L, &relay->request.promise, 1);
  lua_insert(L, -2);
  lua_rawseti(L, -2, PIECE);
  lua_pop(L, 1);
}

/* Ending */

/* A destination that fails or is aborted forgets that the unsent bytes were ever added. */
static size_t dropped_size(const Relay *relay) {
  uint64_t added = relay->destination->output.added;
  uint64_t missing = added < relay->piece_end ? relay->piece_end - added : 0;
  return missing < relay->piece.size ? (size_t)missing : relay->piece.size;
}

static void add_count(lua_State *L, const Promise *promise) {
  const Relay *relay = (const Relay *)promise;
  size_t dropped = promise_pending(promise) ? dropped_size(relay) : 0;
  table_set_integer(L, "count", (lua_Integer)(relay->moved - dropped));
}

static void return_dropped(lua_State *L, Loop *loop, Relay *relay) {
  size_t dropped = dropped_size(relay);
  if (!dropped) return;
  Span piece = relay->piece;
  size_t sent = piece.size - dropped;
  relay->moved -= dropped;
  relay->piece_end = 0;
  push_held(L, relay, PIECE);
  stream_unread(loop, source_of(relay), (Span){piece.start + sent, dropped},
                lua_tostring(L, -1) + sent);
  lua_pop(L, 1);
}

/* Pops an error that is the relay's own. */
static bool reject(lua_State *L, Loop *loop, Relay *relay, bool quietly) {
  return_dropped(L, loop, relay);
  add_count(L, &relay->request.promise);
  return quietly ? promise_reject_quietly(L, loop, &relay->request.promise)
                 : promise_reject(L, loop, &relay->request.promise);
}

void relay_reject_closed(lua_State *L, Loop *loop, Request *request) {
  stream_push_closed(L, source_of((Relay *)request), "cannot read: the stream is closed");
  reject(L, loop, (Relay *)request, true);
}

/* The relay stands for the destination's failure, so that this is reported at most once. */
static bool reject_for_destination(lua_State *L, Loop *loop, Relay *relay) {
  Stream *destination = relay->destination;
  if (!destination->failed || destination->ending == CLOSED) {
    stream_push_unwritable(L, destination);
    return reject(L, loop, relay, true);
  }
  push_held(L, relay, DESTINATION);
  lua_getiuservalue(L, -1, STREAM_FAILURE);
  failure_observe(L, loop, lua_gettop(L));
  lua_pop(L, 2);
  stream_push_error(L, destination, destination->write_error, "cannot write");
  return reject(L, loop, relay, destination->departed);
}

static bool fulfil(lua_State *L, Loop *loop, Relay *relay) {
  lua_pushinteger(L, (lua_Integer)relay->moved);
  return promise_fulfil(L, loop, &relay->request.promise, 1);
}

static bool end_with_input(lua_State *L, Loop *loop, Relay *relay) {
  Stream *source = source_of(relay);
  if (source->at_end) {
    stream_deliver_end(source);
    return fulfil(L, loop, relay);
  }
  stream_push_error(L, source, source->read_error, "cannot read");
  return reject(L, loop, relay, stream_is_departure(source, source->read_error));
}

/* Moving */

/* Sends what the destination has queued, or makes it fail with this error. */
static void flush(lua_State *L, Loop *loop, Relay *relay, int error) {
  Stream *destination = relay->destination;
  push_held(L, relay, DESTINATION);
  stream_anchor_at(L, loop, destination, lua_gettop(L));
  if (error) destination->write_error = error;
  stream_flush_queue_now(L, loop, destination);
  lua_pop(L, 1);
}

static void send_piece(lua_State *L, Loop *loop, Relay *relay) {
  Stream *source = source_of(relay), *destination = relay->destination;
  size_t size = origins_next_size(&source->origins, at_most(relay, input_size(&source->input)));
  push_held(L, relay, DESTINATION);
  lua_pushlstring(L, input_bytes(&source->input), size);
  stream_queue(L, loop, destination);
  relay->piece = origins_take(&source->origins, size);
  input_consume(blocks_of(loop), &source->input, size);
  relay->piece_end = destination->output.added;
  relay->moved += size;
  relay->is_bulk |= size >= BULK_SIZE;
  hold_piece(L, relay);
  lua_pop(L, 1);
  flush(L, loop, relay, 0);
}

/* A standard stream's descriptor may block. */
static bool is_plain_socket(const Stream *stream) {
  return (stream->transport == &tcp_transport || stream->transport == &unix_transport) &&
         !stream->is_standard && !stream->opening && !stream->output.is_shared;
}

/* Whether the descriptor's position is the stream's, with no call or write to wait for. */
static bool is_idle_file(Stream *stream) {
  return stream->transport == &file_transport && !stream->state && !stream->can_write &&
         !file_is_seeking(stream);
}

static void keep_rest(Loop *loop, Stream *source, const Moved *moved) {
  Input *input = &source->input;
  for (size_t left = moved->rest; left > 0;) {
    Transfer count = input_reserve(blocks_of(loop), input)
                         ? descriptor_read(moved->rest_fd, input->data + input->end,
                                           input->capacity - input->end)
                         : -ENOMEM;
    if (count <= 0) {
      source->read_error = count ? (int)-count : EIO;
      break;
    }
    input->end += (size_t)count;
    left -= (size_t)count;
  }
  descriptor_close(moved->rest_fd);
}

/* A stream waits for room, and shows that it is behind, only while it has bytes queued. So a full
 * destination gets an ordinary piece, but a small one, as that has to be copied. */
static void read_small_piece(Loop *loop, Stream *source) {
  Input *input = &source->input;
  if (!input_reserve(blocks_of(loop), input)) {
    source->read_error = ENOMEM;
    return;
  }
  Transfer count = stream_read_into(source, input->data + input->end, SMALL_PIECE_SIZE);
  if (count > 0)
    input->end += (size_t)count;
  else
    input_free(blocks_of(loop), input);
}

/* Returns whether anything came of it. If not, an ordinary read and write find out why. */
static bool take_shortcut(lua_State *L, Loop *loop, Relay *relay) {
  Stream *source = source_of(relay), *destination = relay->destination;
  size_t most = at_most(relay, MAX_BYTES_IN_A_ROW);
  if (!relay->is_bulk || relay->lacks_shortcut || most < BULK_SIZE || source->read_blocked ||
      destination->anchor || !is_plain_socket(destination))
    return false;
  int from = source->watch.fd, to = destination->watch.fd;
  Moved moved = is_plain_socket(source) ? zero_copy_from_socket(from, to, most)
                : is_idle_file(source)  ? zero_copy_from_file(from, to, most, &relay->stretch)
                                        : (Moved){0};
  relay->moved += moved.size;
  relay->is_bulk = moved.size >= BULK_SIZE || moved.is_full;
  relay->lacks_shortcut = moved.is_unavailable;
  source->origins.position += moved.size;
  source->read_error = moved.read_error;
  destination->output.added += moved.size;
  destination->output.sent += moved.size;
  if (moved.rest) keep_rest(loop, source, &moved);
  if (moved.write_error) {
    stream_note_send_error(destination, moved.write_error);
    flush(L, loop, relay, moved.write_error);
  } else if (moved.is_full) {
    read_small_piece(loop, source);
  }
  /* A socket that has given less than was asked for has no more, or the poller says so at once. */
  if (moved.size && moved.size < most && !moved.rest && source->transport->is_socket)
    source->read_blocked = true;
  return moved.size || moved.is_full || moved.rest || moved.read_error || moved.write_error;
}

/* Returns false if there is nothing for now. */
static bool read_piece(Loop *loop, const Relay *relay) {
  Stream *source = source_of(relay);
  if (!stream_fill(loop, source)) return false;
  size_t wanted = relay->destination->transport->is_file ? at_most(relay, FILE_PIECE_SIZE) : 0;
  while (input_size(&source->input) < wanted && !source->at_end && !source->read_error)
    if (!stream_fill(loop, source)) break;
  return true;
}

/* Sending settles the destination's promises, and one of those may cancel the relay. */
bool relay_serve(lua_State *L, Loop *loop, Request *request) {
  Relay *relay = (Relay *)request;
  Stream *source = source_of(relay);
  uint64_t before = relay->moved;
  source->tried_reader = 0;
  relay->waits = false;
  for (int steps = 0; promise_pending(&request->promise); steps++) {
    if (piece_is_sent(relay) && relay->moved == relay->limit) return fulfil(L, loop, relay);
    if (!takes_writes(relay->destination)) return reject_for_destination(L, loop, relay);
    relay->waits = !piece_is_sent(relay);
    if (relay->waits || source->opening) return false;
    lua_pushboolean(L, false);
    hold_piece(L, relay);
    bool has_had_enough =
        steps >= MAX_STEPS_IN_A_ROW || relay->moved - before >= MAX_BYTES_IN_A_ROW;
    if (has_had_enough && stream_retry_next_turn(loop, source)) return false;
    if (input_size(&source->input) > 0)
      send_piece(L, loop, relay);
    else if (source->at_end || source->read_error)
      return end_with_input(L, loop, relay);
    else if (!take_shortcut(L, loop, relay) && !read_piece(loop, relay))
      return false;
  }
  return true;
}

void relays_wake(Loop *loop, const Stream *destination) {
  if (!loop_is_open(loop)) return;
  LIST_EACH(link, destination->relays) {
    const Relay *relay = CONTAINER_OF(link, Relay, link);
    if (!takes_writes(destination) || (relay->waits && piece_is_sent(relay)))
      wait_queue_serve_later(loop, relay->request.queue);
  }
}

/* The promise */

static void on_cancel(lua_State *L, Loop *loop, Promise *promise) {
  error_push_own_cancellation(L);
  reject(L, loop, (Relay *)promise, true);
}

static void on_settle(lua_State *L, Loop *loop, Promise *promise) {
  Relay *relay = (Relay *)promise;
  if (relay->destination) list_discard(&relay->destination->relays, &relay->link);
  request_on_leave(L, loop, promise);
}

const Kind relay_kind = {.name = "pipe_to",
                         .traits = UNDER_WAY,
                         .on_cancel = on_cancel,
                         .on_settle = on_settle,
                         .describe = request_describe,
                         .add_progress = add_count};

int stream_pipe_to(lua_State *L, Loop *loop) {
  Stream *source = stream_check_readable(L, loop);
  Stream *destination = object_check(L, loop, 2, &stream_class);
  luaL_argcheck(L, destination->can_write, 2, "the stream is only for reading");
  lua_Integer limit = lua_isnoneornil(L, 3)
                          ? LUA_MAXINTEGER
                          : check_in_range(L, 3, "the number of bytes", 0, LUA_MAXINTEGER);
  lua_settop(L, 2);
  lua_createtable(L, PIECE, 0);
  lua_pushvalue(L, 2);
  lua_rawseti(L, 3, DESTINATION);
  Relay *relay = request_new(L, loop, &relay_kind, sizeof *relay, &source->readers);
  *relay = (Relay){.request = relay->request, .destination = destination, .limit = (uint64_t)limit};
  user_value_copy(L, 4, 1, 3);
  list_append(&destination->relays, &relay->link);
  promise_pin(L, loop, &relay->request.promise, 4);
  request_on_wait(L, loop, &relay->request.promise);
  await_spend(loop, relay->moved / BYTES_PER_AWAIT);
  return 1;
}
