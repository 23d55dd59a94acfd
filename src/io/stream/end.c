/* The ways in which a stream ends: shutdown, close, abort, and the end of the process. */
#include "io/stream/stream.h"

#include "platform/errors.h"
#include "platform/socket.h"

#include <errno.h>

/* No event tells that the peer has taken a little. */
#define PROGRESS_INTERVAL SECOND

void stream_mark_cut_short(const Loop *loop, const Stream *stream) {
  if (stream->ending != CLOSED && stream_is_connection(stream) && !loop_forked(loop))
    socket_reset_on_close(stream->watch.fd);
}

int stream_shutdown(lua_State *L, Loop *loop) {
  Stream *stream = stream_check_writable(L, loop);
  lua_settop(L, 1);
  if (stream->transport && !stream->transport->shutdown) {
    stream_begin_close(L, loop, stream, NEVER, DRAIN_CLOSE);
    return 1;
  }
  if (stream_refuses(L, loop, stream, 1, SHUT_DOWN)) return 1;
  stream_anchor(L, loop, stream);
  if (stream->ending == STAYS_OPEN) stream->ending = SHUTTING_DOWN;
  stream_flush_queue_now(L, loop, stream);
  drain_push(L, loop, stream, 1, DRAIN_SHUTDOWN, 0);
  return 1;
}

/* Whether the peer has taken anything since the last call. The system makes room for more only
 * once it has delivered a lot, so what it still holds does not count as taken. */
static bool has_progressed(Stream *stream) {
  uint64_t before = stream->progress;
  const Stream *bottom = stream_bottom(stream);
  if (bottom->ending == CLOSED) return false;
  stream->progress = bottom->output.sent;
  if (bottom->transport->is_socket) stream->progress -= socket_undelivered(bottom->watch.fd, true);
  return stream->progress != before;
}

static void give_up(Loop *loop, Timer *timer) {
  lua_State *L = loop_state(loop);
  Stream *stream = CONTAINER_OF(timer, Stream, drain_timer);
  anchor_push(L, stream->anchor);
  stream_flush_queue_now(L, loop, stream);
  if (stream->ending == CLOSING) {
    stream->write_error = ECLOSE_TIMEOUT;
    stream_on_io(L, loop, stream, 0);
  }
  lua_pop(L, 1);
}

/* Only a connection's peer can vanish without a word. */
static Nanos progress_deadline(Stream *stream) {
  if (stream->hurried || drains_delay_stopping(stream)) return stream->progress_at + EXIT_TIMEOUT;
  const Stream *bottom = stream_bottom(stream);
  return bottom->ending != CLOSED && stream_is_connection(bottom)
             ? stream->progress_at + CLOSE_TIMEOUT
             : NEVER;
}

static void check_progress(Loop *loop, Timer *timer) {
  lua_State *L = loop_state(loop);
  Stream *stream = CONTAINER_OF(timer, Stream, drain_timer);
  anchor_push(L, stream->anchor);
  /* The poller only tells of room once there is a lot of it. */
  stream_flush_queue_now(L, loop, stream);
  if (stream->ending == CLOSING) {
    Nanos now = loop_deadline(loop, 0);
    if (has_progressed(stream)) stream->progress_at = now;
    timer->deadline = now + PROGRESS_INTERVAL;
    if (now >= progress_deadline(stream) || !timer_start(loop_reactor(loop), timer))
      give_up(loop, timer);
  }
  lua_pop(L, 1);
}

static void limit_draining(lua_State *L, Loop *loop, Stream *stream, Nanos deadline) {
  const Task *task = task_current(loop);
  stream->hurried |= task && task_is_stopping(task);
  if (deadline == NEVER || (deadline == AT_ONCE && timer_running(&stream->drain_timer))) return;
  has_progressed(stream);
  stream->progress_at = loop_deadline(loop, 0);
  Timer *timer = &stream->drain_timer;
  timer->fire = deadline == AT_ONCE ? check_progress : give_up;
  timer->deadline = deadline == AT_ONCE ? stream->progress_at + PROGRESS_INTERVAL : deadline;
  if (!timer_start(loop_reactor(loop), timer)) raise_no_memory(L);
}

/* Rejects the handshake and the readers with the error on top, and pops that. While the state
 * closes, nobody is left to observe the handshake, so it is cancelled instead. */
static void reject_input(lua_State *L, Loop *loop, Stream *stream) {
  if (stream->opening && !loop_is_open(loop)) promise_reject_cancelled(L, loop, stream->opening);
  if (stream->opening) {
    lua_pushvalue(L, -1);
    promise_reject(L, loop, stream->opening);
  }
  stream_reject_readers(L, loop, stream);
}

/* A writer that waits is told, so that it stops, but its bytes are still sent. */
void stream_begin_close(lua_State *L, Loop *loop, Stream *stream, Nanos deadline, DrainGoal goal) {
  if (stream->ending == CLOSED && !stream->write_error) {
    lua_pushinteger(L, 0);
    promise_wrap(L, loop, FULFILLED);
    return;
  }
  stream_anchor(L, loop, stream);
  deferred_add(loop, &stream->deferred); /* to finish the job, if memory runs out */
  if (stream->ending < CLOSING) stream->ending = CLOSING;
  stacked_wake_readers(loop, stream);
  if (stream->opening || stream->drains[DRAIN_ROOM] || stream->readers.requests) {
    stream_push_closed(L, stream, "the stream was closed");
    drains_reject_writes(L, loop, stream);
    reject_input(L, loop, stream);
  }
  if (stream->failed) stream_release(loop, stream);
  stream_flush_queue_now(L, loop, stream);
  if (stream->ending == CLOSING) limit_draining(L, loop, stream, deadline);
  if (stream->failed)
    lua_getiuservalue(L, 1, STREAM_FAILURE);
  else
    drain_push(L, loop, stream, 1, goal, 0);
}

size_t stream_abort(lua_State *L, Loop *loop, Stream *stream) {
  bool has_readers = stream->opening || stream->readers.requests;
  if (has_readers) stream_push_closed(L, stream, "the stream was aborted");
  size_t dropped = output_size(&stream->output);
  output_discard(L, loop, &stream->output);
  stream_mark_cut_short(loop, stream);
  stream_release(loop, stream);
  if (has_readers) reject_input(L, loop, stream);
  stream_flush_queue(L, loop, stream);
  if (!stream->anchor && stream->drains[DRAIN_SCOPE]) { /* that of `when_closed` */
    drains_settle(L, loop, stream);
    deferred_remove(loop, &stream->deferred);
  }
  return dropped;
}

static bool wait_for_room(Stream *stream, Nanos deadline) {
  return descriptor_probe(stream->watch.fd, stream->write_needs, deadline) != 0;
}

void stream_finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  Stream *stream = CONTAINER_OF(handle, Stream, handle);
  stacked_hand_down(loop, stream);
  if (stream->opening || stream->output.is_shared) return; /* see final_flush.c */
  if (stream->transport->is_file) return; /* one that only reads has nothing to finish */
  int error;
  has_progressed(stream);
  for (bool last_try = false;; last_try = !wait_for_room(stream, *give_up_at)) {
    error = stream_send(NULL, loop, stream);
    bool progress = has_progressed(stream);
    if (progress) *give_up_at = clock_now() + EXIT_TIMEOUT;
    if (error != EAGAIN || (last_try && !progress)) break;
  }
  while (!error && !stream->failed && stream->transport->prepare_close &&
         !stream->transport->prepare_close(stream))
    if (clock_now() >= *give_up_at || !wait_for_room(stream, *give_up_at)) break;
  if (!error && !stream->failed) stream_linger(loop, stream);
  if (!error) return;
  stream_mark_cut_short(loop, stream);
  stream_report_undelivered(stream, error);
}

void stream_report_undelivered(Stream *stream, int error) {
  output_publish(&stream->output, 0); /* so that they are not reported again */
  const char *code, *reason = error == EAGAIN       ? "the peer did not take them"
                              : error == ETRANSPORT ? stream->transport->explain(stream, &code)
                                                    : errno_text(error);
  error_print("evloop: %zu bytes could not be delivered to a %s stream: %s\n",
              output_size(&stream->output), stream->handle.kind->name, reason);
}
