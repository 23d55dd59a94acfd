/* The one stream type. A *transport* moves its bytes: a socket, a pipe, a file, TLS. All else is
 * the same for each, and is split over stream.c (life and events), read.c, write.c,
 * pipe_to.c and end.c.
 *
 * The stream lives in its userdata. That is kept alive by its readers, and is anchored while there
 * is output to send, so the finaliser only ever closes an idle stream. */
#ifndef EVLOOP_IO_STREAM_STREAM_H
#define EVLOOP_IO_STREAM_STREAM_H

#include "io/stream/input.h"
#include "platform/descriptor.h"
#include "platform/heap.h"
#include "platform/thread.h"
#include "scheduler/task.h"

#include "evloop.h"

BEGIN_INTERNAL

typedef struct Stream Stream;

/* The transport has its own words for what went wrong. */
#define ETRANSPORT 100002

/* The peer has not taken the output in the time that a close allows. */
#define ECLOSE_TIMEOUT 100003

/* Nothing has moved in the time that the watchdog allows. */
#define ESTALLED 100010

/* How long a socket's close may go on while the peer takes nothing. */
#define CLOSE_TIMEOUT (60 * SECOND)

/* This much output counts as one await that is ready. */
#define BYTES_PER_AWAIT 4096

/* None of these blocks. One that cannot go on returns EAGAIN, with the stream's `read_needs` or
 * `write_needs` saying which event to wait for. If that is 0, it calls stream_on_io when it can. A
 * write that is tried again starts with the same bytes. */
typedef struct Transport {
  HandleKind kind; /* see STREAM_KIND */
  bool is_socket;
  bool is_file;     /* it cannot be polled, and may grow after its end */
  bool is_terminal; /* more may be typed after the end */
  Transfer (*read)(Stream *stream, char *buffer, size_t size);
  Transfer (*write)(Stream *stream, const Slice *slices, int count);
  /* These return 0 or an errno value, and wait by `write_needs`. */
  int (*open)(lua_State *L, Stream *stream); /* optional: a handshake's next step */
  int (*shutdown)(Stream *stream);           /* if there is none, shutting down closes */
  int (*close)(Stream *stream);              /* always frees everything */
  /* Optional: sends what must precede an orderly close. Returns false if that must wait. */
  bool (*prepare_close)(Stream *stream);
  /* For ETRANSPORT: gives the code, and returns the message. */
  const char *(*explain)(Stream *stream, const char **code);
} Transport;

extern const Transport tcp_transport, unix_transport, pipe_transport, terminal_transport,
    file_transport, fifo_transport, stacked_transport;

/* The queue of bytes to be written. Small pieces are copied together. A large string is not copied,
 * but anchored until it has been sent. */
typedef struct Output {
  List chunks;
  uint64_t added, sent; /* since the stream was opened */
  /* stdout and stderr, if they lead to one place. Neither overtakes the other's bytes. */
  struct Output *partner;

  /* A thread that exits may send a shared output: see final_flush.c. The mutex then guards all of
   * this, and the transport's writes, though the owner may read without it what only it changes. */
  bool is_shared, given_up;
  Mutex mutex;
  uint64_t flushed; /* how far that thread has got */

  atomic_size_t published_size; /* what that thread may read of an output that is not shared */
} Output;

static inline void output_publish(Output *output, size_t size) {
  atomic_store_explicit(&output->published_size, size, memory_order_relaxed);
}

static inline void output_lock(Output *output) {
  if (output->is_shared) mutex_lock(&output->mutex);
}

static inline void output_unlock(Output *output) {
  if (output->is_shared) mutex_unlock(&output->mutex);
}

/* How many bytes the system has. The output is locked. */
static inline uint64_t output_position(const Output *output) {
  return output->flushed > output->sent ? output->flushed : output->sent;
}

typedef struct FinalFlush {
  bool listed;
  atomic_bool takes_input; /* a thread that exits is discarding what this pipe brings */
  /* Guarded by the library's lock. */
  bool has_target;
  Link link;
  uint64_t target;
} FinalFlush;

static inline size_t output_size(const Output *output) {
  return (size_t)(output->added - output->sent);
}

/* What a drain waits for. See drain.c. */
typedef enum DrainGoal {
  DRAIN_ROOM,
  DRAIN_FLUSH,
  DRAIN_SHUTDOWN,
  DRAIN_CLOSE,
  DRAIN_SCOPE, /* the close of a variable, which the departure of a served peer does not fail */
  DRAIN_GOALS
} DrainGoal;

typedef enum Ending { STAYS_OPEN, SHUTTING_DOWN, SHUT_DOWN, CLOSING, CLOSED } Ending;

/* A stream's user values. The first is the rejected promise that stands for a failed write. The
 * second is a file's path, or what the errors of `open` start with, or the stream beneath. */
enum {
  STREAM_FAILURE = 1,
  STREAM_LABEL,
  STREAM_LOWER = STREAM_LABEL,
  STREAM_VALUES = STREAM_LABEL
};

/* See watchdog.c. The stream is idle while its handle is `spare`. */
typedef struct Watchdog {
  Timer timer;
  Nanos limit, idle_since;
  uint64_t moved;  /* at the last check */
  unsigned stalls; /* checks in a row that have found no progress */
} Watchdog;

struct Stream {
  Handle handle;
  Loop *loop;         /* for the transport */
  uintptr_t api_mark; /* not 0 if C code has had it since its finaliser last ran */
  const Transport *transport;
  void *state; /* the transport's */
  Watch watch;
  const char *path;          /* of a file, for errors; STREAM_LABEL keeps it alive */
  struct FileWriter *writer; /* see file_order.h */
  uint8_t read_needs, write_needs;
  bool can_read, can_write, is_standard;
  uint8_t standard_fd; /* of a standard stream: 0, 1 or 2 */
  Stream *sibling;     /* of stdout, stderr; and the reverse */
  Ending ending;
  int anchor;
  Deferred deferred;
  Timer next_turn;
  Promise *opening;
  List uppers; /* the open streams on top of it: see stacked.c */
  Watchdog watchdog;

  WaitQueue readers;
  Input input;
  uint64_t tried_reader; /* the id of the last one that found too little */
  Origins origins;
  uint64_t layered_at; /* earlier bytes came beneath the layer, and must never pass for its own */
  uint64_t dropped_at; /* earlier bytes were read before a seek or a write, and do not go back */
  bool may_be_seeking; /* see file_position.h */
  int read_error;
  int connection_error; /* kept for the readers, as the system tells only the first call */
  bool read_blocked;    /* the transport has said, or shown, that a read would find nothing */
  bool at_end, end_delivered;

  Output output;
  FinalFlush final;
  Heap drains[DRAIN_GOALS]; /* those that are awaited, the lowest target first */
  List pipings;             /* the calls of pipe_to that lead here */
  List sending_pipings;     /* those that wait for their piece to be sent, the oldest first */
  Ending reached;           /* SHUT_DOWN or CLOSED, once the output has got there in good order */
  int write_error;
  bool failed;        /* STREAM_FAILURE has been made of that error */
  bool from_handler;  /* the on_error handler has asked for some of what is queued */
  bool write_blocked; /* a write would block */
  bool hurried;       /* the close is that of a cancelled task */
  bool moved;         /* its descriptor has gone to another state */
  bool served;        /* it belongs to a handler of `serve` */
  bool blames_peer; /* it is served, and its peer causes all its errors, as with a request's body */
  bool departed;    /* it is served, and the write error only says that the peer has gone */
  Timer drain_timer;
  uint64_t progress; /* see has_progressed */
  Nanos progress_at; /* when a close last saw that change */
};

extern const Class stream_class;

/* Pushes a stream that is closed. */
Stream *stream_new(lua_State *L, Loop *loop);

/* The same for a struct that begins with one. */
void *stream_new_sized(lua_State *L, Loop *loop, size_t size);

/* Gives the stream its descriptor. `directions` are IO_READ and IO_WRITE. It cannot fail. */
void stream_attach(Loop *loop, Stream *stream, const Transport *transport, int fd,
                   unsigned directions);

/* Replaces the stream on top with a promise of it, for when the transport's `open` is done. If that
 * fails or is cancelled, the stream is closed. Errors start with the stream's label. */
void stream_open(lua_State *L, Loop *loop, Stream *stream);

/* The transport may be able to go on. */
void stream_on_io(lua_State *L, Loop *loop, Stream *stream, unsigned events);

/* Calls stream_on_io in the next turn. Returns false if there is no memory. */
bool stream_retry_next_turn(Loop *loop, Stream *stream);

/* Brings the watch up to date. It settles nothing. */
void stream_watch(Loop *loop, Stream *stream);

/* Closes the transport, and drops the input. Returns 0 or an errno value. */
int stream_release(Loop *loop, Stream *stream);

/* Closes in good order, and at once, a stream that has no output and no reader. It uses no Lua. */
void stream_drop(Loop *loop, Stream *stream);

/* These push an error, with a file's path. The second has the code "closed". */
void stream_push_error(lua_State *L, Stream *stream, int error, const char *action);
void stream_push_closed(lua_State *L, const Stream *stream, const char *message);

/* Not a standard stream that happens to be a socket: that is shared with other processes. */
static inline bool stream_is_connection(const Stream *stream) {
  return stream->transport->is_socket && stream->can_read && stream->can_write;
}

static inline Stream *stream_check(lua_State *L, Loop *loop) {
  return object_check(L, loop, 1, &stream_class);
}

bool stream_describe(Handle *handle, char text[DESCRIPTION_SIZE]);
void stream_abort_handle(lua_State *L, Loop *loop, Handle *handle);
void stream_finish(Loop *loop, Handle *handle, Nanos *give_up_at);
void stream_abandon(Loop *loop, Handle *handle);

#define STREAM_KIND(title)                                                                         \
  {                                                                                                \
    .name = (title), .describe = stream_describe, .abort = stream_abort_handle,                    \
    .finish = stream_finish, .abandon = stream_abandon                                             \
  }

/* read.c */

extern const WaitQueueKind stream_reader_queue;

/* Lets the readers take what there is for them. */
void stream_serve_readers(lua_State *L, Loop *loop, Stream *stream);

/* Pops an error, and rejects every reader. */
void stream_reject_readers(lua_State *L, Loop *loop, Stream *stream);

/* Reads once, into the buffer. Returns false if there is nothing more for now. */
bool stream_fill(Loop *loop, Stream *stream);

/* Takes bytes from the buffer that will never be given back. */
void stream_skip(Loop *loop, Stream *stream, size_t size);

/* Pushes the promise of evloop.h's `wait`, for the stream at an absolute index. */
void stream_push_wait(lua_State *L, Loop *loop, Stream *stream, int index, size_t size);

/* The same for `feed`. `channel` and `state` are absolute too, and have been checked. */
void stream_push_feed(lua_State *L, Loop *loop, Stream *stream, int index, size_t size, int channel,
                      evloop_Parser parse, int state);

/* Reads once, and notes what came of it. */
Transfer stream_read_into(Stream *stream, char *buffer, size_t size);

/* Notes that a reader has been told of the end. */
void stream_deliver_end(Stream *stream);

/* Puts bytes that were taken back in their place, unless the stream is being closed. */
void stream_unread(Loop *loop, Stream *stream, Span span, const char *bytes);

Stream *stream_check_readable(lua_State *L, Loop *loop);

LoopFunction stream_read, stream_read_exactly, stream_read_line, stream_read_until, stream_read_all,
    stream_lines;

/* write.c */

/* Gives the first of the queued bytes, and returns the number of slices: 0 if the partner's bytes
 * have to go first. */
int output_peek(const Output *output, Slice slices[MAX_SLICES]);

/* Adds a copy. Returns false if there is no memory. */
bool output_copy(Loop *loop, Output *output, evloop_Bytes bytes);

/* Drops bytes from the front. L is NULL when the state is closing. */
void output_advance(lua_State *L, Loop *loop, Output *output, size_t size);

/* Drops all of it, as if it had never been added. */
void output_discard(lua_State *L, Loop *loop, Output *output);

/* Sends what it can, and settles what that fulfils. A stream that has output is anchored. */
void stream_flush_queue(lua_State *L, Loop *loop, Stream *stream);

/* The same, even if the poller has not told of room yet. It also brings the watch up to date. */
void stream_flush_queue_now(lua_State *L, Loop *loop, Stream *stream);

/* Only sends. Returns 0 once all is sent, or an errno value. L is NULL as the state closes. */
int stream_send(lua_State *L, Loop *loop, Stream *stream);

/* Anchors the stream at `index` for its output, which keeps the loop alive until that is done. */
void stream_anchor_at(lua_State *L, Loop *loop, Stream *stream, int index);

static inline void stream_anchor(lua_State *L, Loop *loop, Stream *stream) {
  stream_anchor_at(L, loop, stream, 1);
}

/* Anchors the stream at `index`, and has what is then queued sent when the task waits. */
void stream_begin_write(lua_State *L, Loop *loop, Stream *stream, int index);

/* Queues the string on top, which is above the stream. [-0, +0, m] */
void stream_queue(lua_State *L, Loop *loop, Stream *stream);

/* Pushes the error for a write to a stream that is shut down or closed. */
void stream_push_unwritable(lua_State *L, const Stream *stream);

/* If the stream at `index` has failed or is past `most`, pushes a rejected promise that says so. */
bool stream_refuses(lua_State *L, Loop *loop, Stream *stream, int index, Ending most);

/* Does evloop.h's `write`. The indices are absolute. */
void stream_write_pieces(lua_State *L, Loop *loop, Stream *stream, int index,
                         const evloop_Bytes *pieces, int count, int tail);

Stream *stream_check_writable(lua_State *L, Loop *loop);

LoopFunction stream_write, stream_flush, stream_bytes_written;

/* pipe_to.c */

extern const Kind piping_kind;

/* For the first of a stream's readers, if it is of that kind. */
bool piping_serve(lua_State *L, Loop *loop, Request *request);
void piping_reject_closed(lua_State *L, Loop *loop, Request *request);

/* The stream has sent some output, failed or begun to end. It settles nothing. */
void pipings_wake(Loop *loop, Stream *destination);

LoopFunction stream_pipe_to;

/* transports.c. The `write` of any transport whose descriptor does not block, but for sockets. */
Transfer stream_write_descriptor(Stream *stream, const Slice *slices, int count);

/* transports.c. Keeps an error that a socket tells only once, for its readers. */
void stream_note_send_error(Stream *stream, int error);

/* drain.c */

/* Pushes a promise of the stream at `index`, for when its output has got to `target`. */
void drain_push(lua_State *L, Loop *loop, Stream *stream, int index, DrainGoal goal,
                uint64_t target);

/* Settles the awaited drains whose outcome is known. */
void drains_settle(lua_State *L, Loop *loop, Stream *stream);

/* Rejects the writes that are awaited with the error on top, and leaves that. */
void drains_reject_writes(lua_State *L, Loop *loop, Stream *stream);

void drains_unref(lua_State *L, Loop *loop, const Stream *stream);

/* Whether a cancelled task waits for the close. */
bool drains_delay_stopping(const Stream *stream);

/* departure.c */

/* Whether the stream is served, and the error only says that its peer has gone. */
bool stream_is_departure(Stream *stream, int error);

/* Notes that the error object on top is such a one, if the stream is served. [-0, +0, m] */
void stream_note_departure(lua_State *L, Stream *stream);

/* end.c */

/* Some output is lost, so the peer must not see a clean end when the stream is released. */
void stream_mark_cut_short(const Loop *loop, const Stream *stream);

/* Closes at once, and returns how many bytes were not sent. */
size_t stream_abort(lua_State *L, Loop *loop, Stream *stream);

/* Pushes a promise of the orderly close of the stream at index 1. With AT_ONCE for a deadline, it
 * goes on for as long as the peer keeps taking bytes. */
void stream_begin_close(lua_State *L, Loop *loop, Stream *stream, Nanos deadline, DrainGoal goal);

/* Tells on stderr of the queued bytes, as the state closes. */
void stream_report_undelivered(Stream *stream, int error);

LoopFunction stream_shutdown;

/* final_flush.c. Makes an open stream known to whichever thread exits. */
void final_flush_add(Stream *stream);
void final_flush_remove(Stream *stream);

/* standard.c. Sends what the sibling has queued, so that it comes first. */
void standard_before_write(lua_State *L, Loop *loop, const Stream *stream);

/* file_transport.c. Moves the output's `flushed` on without the loop, and returns by how much.
 * Gives -EAGAIN while it has to wait for the thread pool. The output is locked. */
Transfer file_flush_some(Stream *stream);

/* handover.c. Says why the descriptor cannot be handed over, as in "it is closed", or returns NULL.
 * Unread bytes are left to the caller, which may be able to take them along. */
const char *stream_handover_problem(const Stream *stream);

/* linger.c. For a stream that has given all its output to the system, and is about to be closed.
 * It runs no Lua code, and what lingers does not keep the loop alive. */
void stream_linger(Loop *loop, const Stream *stream);

/* watchdog.c. evloop.h describes the first three. */
void stream_set_timeout(lua_State *L, Loop *loop, Stream *stream, Nanos limit);
bool stream_set_idle(Loop *loop, Stream *stream, Nanos limit);
int stream_reuse(Loop *loop, Stream *stream, bool careful);

/* Aborts the stream without using Lua: in the next turn, if anything is under way. */
void stream_discard(Loop *loop, Stream *stream);

/* Closes an idle stream that has had input or has ended. Returns whether it is still open. */
bool stream_check_idle(Loop *loop, Stream *stream);

/* move.c */
extern const Mover stream_mover;

/* stream_api.c. Puts the evloop_StreamApi in the registry. */
void stream_api_publish(lua_State *L);

/* stacked.c */

static inline bool stream_is_stacked(const Stream *stream) {
  return stream->transport == &stacked_transport;
}

Stream *stacked_lower(const Stream *stream);

/* The one that has the descriptor. */
static inline Stream *stream_bottom(Stream *stream) {
  while (stream_is_stacked(stream)) stream = stacked_lower(stream);
  return stream;
}

/* Does evloop.h's `set_idle_after`. */
void stacked_own_lower(Stream *stream, Nanos idle_limit);

/* Whether a reader of a stream on top of this one waits for it. */
bool stacked_awaits_input(const Stream *lower);

/* The lower may have input, or room, or have begun to end. Neither settles anything. */
void stacked_wake_readers(Loop *loop, const Stream *lower);
void stacked_wake_writers(Loop *loop, const Stream *lower);

/* For an anchored upper. The first gets its lower ready for output. The second lets its write error
 * stand for the lower's, so that this is reported at most once. */
void stacked_before_send(lua_State *L, Loop *loop, Stream *stream);
void stacked_take_failure(lua_State *L, Loop *loop, Stream *stream);

/* No Lua code will run again: moves all that the uppers have queued to the lower. */
void stacked_hand_down(Loop *loop, const Stream *lower);

END_INTERNAL

#endif
