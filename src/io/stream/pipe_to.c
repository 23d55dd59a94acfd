/* `pipe_to`. A *piping* is a request in the queue of its source's readers, and is wanted from its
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

/* The fields of the table in a piping's first user value. */
enum { DESTINATION = 1, PIECE };

typedef struct Piping {
  Request request;
  Link link; /* in the destination's `pipings` */
  Stream *destination;
  uint64_t moved, limit; /* the first includes the piece */
  Span piece;
  uint64_t piece_end; /* in the destination's output */
  Link sending;       /* in the destination's `sending_pipings` */
  Stretch stretch;
  bool is_bulk, lacks_shortcut;
} Piping;

static Stream *source_of(const Piping *piping) {
  return CONTAINER_OF(piping->request.queue, Stream, readers);
}

static size_t at_most(const Piping *piping, size_t size) {
  return piping->limit - piping->moved < size ? (size_t)(piping->limit - piping->moved) : size;
}

static bool piece_is_sent(const Piping *piping) {
  return piping->destination->output.sent >= piping->piece_end;
}

static bool takes_writes(const Stream *stream) {
  return stream->ending == STAYS_OPEN && !stream->failed;
}

static void push_field(lua_State *L, const Piping *piping, int which) {
  promise_push_user_value(L, &piping->request.promise, 1);
  lua_rawgeti(L, -1, which);
  lua_replace(L, -2);
}

/* Pops the piece, or false. */
static void set_piece(lua_State *L, const Piping *piping) {
  promise_push_user_value(L, &piping->request.promise, 1);
  lua_insert(L, -2);
  lua_rawseti(L, -2, PIECE);
  lua_pop(L, 1);
}

/* Ending */

/* A destination that fails or is aborted forgets that the unsent bytes were ever added. */
static size_t dropped_size(const Piping *piping) {
  uint64_t added = piping->destination->output.added;
  uint64_t missing = added < piping->piece_end ? piping->piece_end - added : 0;
  return missing < piping->piece.size ? (size_t)missing : piping->piece.size;
}

static void add_count(lua_State *L, const Promise *promise) {
  const Piping *piping = (const Piping *)promise;
  size_t dropped = promise_pending(promise) ? dropped_size(piping) : 0;
  table_set_integer(L, "count", (lua_Integer)(piping->moved - dropped));
}

static void return_dropped(lua_State *L, Loop *loop, Piping *piping) {
  size_t dropped = dropped_size(piping);
  if (!dropped) return;
  Span piece = piping->piece;
  size_t sent = piece.size - dropped;
  piping->moved -= dropped;
  piping->piece_end = 0;
  push_field(L, piping, PIECE);
  stream_unread(loop, source_of(piping), (Span){piece.start + sent, dropped},
                lua_tostring(L, -1) + sent);
  lua_pop(L, 1);
}

/* Pops an error that is the piping's own. */
static bool reject(lua_State *L, Loop *loop, Piping *piping, bool quietly) {
  return_dropped(L, loop, piping);
  add_count(L, &piping->request.promise);
  return quietly ? promise_reject_quietly(L, loop, &piping->request.promise)
                 : promise_reject(L, loop, &piping->request.promise);
}

void piping_reject_closed(lua_State *L, Loop *loop, Request *request) {
  stream_push_closed(L, source_of((Piping *)request), "cannot read: the stream is closed");
  reject(L, loop, (Piping *)request, true);
}

/* The piping stands for the destination's failure, so that this is reported at most once. */
static bool reject_for_destination(lua_State *L, Loop *loop, Piping *piping) {
  Stream *destination = piping->destination;
  if (!destination->failed || destination->ending == CLOSED) {
    stream_push_unwritable(L, destination);
    return reject(L, loop, piping, true);
  }
  push_field(L, piping, DESTINATION);
  lua_getiuservalue(L, -1, STREAM_FAILURE);
  failure_observe(L, loop, lua_gettop(L));
  lua_pop(L, 2);
  stream_push_error(L, destination, destination->write_error, "cannot write");
  return reject(L, loop, piping, destination->departed);
}

static bool fulfil(lua_State *L, Loop *loop, Piping *piping) {
  lua_pushinteger(L, (lua_Integer)piping->moved);
  return promise_fulfil(L, loop, &piping->request.promise, 1);
}

static bool end_with_input(lua_State *L, Loop *loop, Piping *piping) {
  Stream *source = source_of(piping);
  if (source->at_end) {
    stream_deliver_end(source);
    return fulfil(L, loop, piping);
  }
  stream_push_error(L, source, source->read_error, "cannot read");
  return reject(L, loop, piping, stream_is_departure(source, source->read_error));
}

/* Moving */

/* Sends what the destination has queued, or makes it fail with this error. */
static void flush(lua_State *L, Loop *loop, Piping *piping, int error) {
  Stream *destination = piping->destination;
  push_field(L, piping, DESTINATION);
  stream_anchor_at(L, loop, destination, lua_gettop(L));
  if (error) destination->write_error = error;
  stream_flush_queue_now(L, loop, destination);
  lua_pop(L, 1);
}

static void send_piece(lua_State *L, Loop *loop, Piping *piping) {
  Stream *source = source_of(piping), *destination = piping->destination;
  size_t size = origins_next_size(&source->origins, at_most(piping, input_size(&source->input)));
  push_field(L, piping, DESTINATION);
  lua_pushlstring(L, input_bytes(&source->input), size);
  stream_queue(L, loop, destination);
  piping->piece = origins_take(&source->origins, size);
  input_consume(blocks_of(loop), &source->input, size);
  piping->piece_end = destination->output.added;
  piping->moved += size;
  piping->is_bulk |= size >= BULK_SIZE;
  set_piece(L, piping);
  lua_pop(L, 1);
  flush(L, loop, piping, 0);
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
static bool take_shortcut(lua_State *L, Loop *loop, Piping *piping) {
  Stream *source = source_of(piping), *destination = piping->destination;
  size_t most = at_most(piping, MAX_BYTES_IN_A_ROW);
  if (!piping->is_bulk || piping->lacks_shortcut || most < BULK_SIZE || source->read_blocked ||
      destination->anchor || !is_plain_socket(destination))
    return false;
  int from = source->watch.fd, to = destination->watch.fd;
  Moved moved = is_plain_socket(source) ? zero_copy_from_socket(from, to, most)
                : is_idle_file(source)  ? zero_copy_from_file(from, to, most, &piping->stretch)
                                        : (Moved){0};
  piping->moved += moved.size;
  piping->is_bulk = moved.size >= BULK_SIZE || moved.is_full;
  piping->lacks_shortcut = moved.is_unavailable;
  source->origins.position += moved.size;
  source->read_error = moved.read_error;
  destination->output.added += moved.size;
  destination->output.sent += moved.size;
  if (moved.rest) keep_rest(loop, source, &moved);
  if (moved.write_error) {
    stream_note_send_error(destination, moved.write_error);
    flush(L, loop, piping, moved.write_error);
  } else if (moved.is_full) {
    read_small_piece(loop, source);
  }
  /* A socket that has given less than was asked for has no more, or the poller says so at once. */
  if (moved.size && moved.size < most && !moved.rest && source->transport->is_socket)
    source->read_blocked = true;
  return moved.size || moved.is_full || moved.rest || moved.read_error || moved.write_error;
}

/* Returns false if there is nothing for now. */
static bool read_piece(Loop *loop, const Piping *piping) {
  Stream *source = source_of(piping);
  if (!stream_fill(loop, source)) return false;
  size_t wanted = piping->destination->transport->is_file ? at_most(piping, FILE_PIECE_SIZE) : 0;
  while (input_size(&source->input) < wanted && !source->at_end && !source->read_error)
    if (!stream_fill(loop, source)) break;
  return true;
}

/* Sending settles the destination's promises, and one of those may cancel the piping. */
bool piping_serve(lua_State *L, Loop *loop, Request *request) {
  Piping *piping = (Piping *)request;
  Stream *source = source_of(piping);
  uint64_t before = piping->moved;
  source->tried_reader = 0;
  if (piece_is_sent(piping)) list_discard(&piping->destination->sending_pipings, &piping->sending);
  for (int steps = 0; promise_pending(&request->promise); steps++) {
    if (piece_is_sent(piping) && piping->moved == piping->limit) return fulfil(L, loop, piping);
    if (!takes_writes(piping->destination)) return reject_for_destination(L, loop, piping);
    if (!piece_is_sent(piping) && !link_in_use(&piping->sending))
      list_append(&piping->destination->sending_pipings, &piping->sending);
    if (!piece_is_sent(piping) || source->opening) return false;
    lua_pushboolean(L, false);
    set_piece(L, piping);
    bool has_had_enough =
        steps >= MAX_STEPS_IN_A_ROW || piping->moved - before >= MAX_BYTES_IN_A_ROW;
    if (has_had_enough && stream_retry_next_turn(loop, source)) return false;
    if (input_size(&source->input) > 0)
      send_piece(L, loop, piping);
    else if (source->at_end || source->read_error)
      return end_with_input(L, loop, piping);
    else if (!take_shortcut(L, loop, piping) && !read_piece(loop, piping))
      return false;
  }
  return true;
}

void pipings_wake(Loop *loop, Stream *destination) {
  if (!loop_is_open(loop)) return;
  while (destination->sending_pipings) {
    Piping *piping = CONTAINER_OF(destination->sending_pipings, Piping, sending);
    if (!piece_is_sent(piping)) break;
    list_remove(&destination->sending_pipings, &piping->sending);
    wait_queue_serve_later(loop, piping->request.queue);
  }
  if (takes_writes(destination)) return;
  LIST_EACH(link, destination->pipings) {
    wait_queue_serve_later(loop, CONTAINER_OF(link, Piping, link)->request.queue);
  }
}

/* The promise */

static void on_cancel(lua_State *L, Loop *loop, Promise *promise) {
  error_push_own_cancellation(L);
  reject(L, loop, (Piping *)promise, true);
}

static void on_settle(lua_State *L, Loop *loop, Promise *promise) {
  Piping *piping = (Piping *)promise;
  if (piping->destination) {
    list_discard(&piping->destination->pipings, &piping->link);
    list_discard(&piping->destination->sending_pipings, &piping->sending);
  }
  request_on_leave(L, loop, promise);
}

const Kind piping_kind = {.name = "pipe_to",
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
  Piping *piping = request_new(L, loop, &piping_kind, sizeof *piping, &source->readers);
  *piping =
      (Piping){.request = piping->request, .destination = destination, .limit = (uint64_t)limit};
  user_value_copy(L, 4, 1, 3);
  list_append(&destination->pipings, &piping->link);
  promise_pin(L, loop, &piping->request.promise, 4);
  request_on_wait(L, loop, &piping->request.promise);
  await_spend(loop, piping->moved / BYTES_PER_AWAIT);
  return 1;
}
