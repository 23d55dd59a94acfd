/* The ways in which a stream ends: shutdown, close, abort, and the end of the process. */
#include "io/stream/drain.h"

#include "io/stream/linger.h"
#include "platform/errors.h"

#include <errno.h>
#include <stdio.h>

int stream_shutdown(lua_State *L, Loop *loop) {
  Stream *stream = stream_check_writable(L, loop);
  lua_settop(L, 1);
  if (stream->transport && !stream->transport->shutdown) {
    stream_begin_close(L, loop, stream, NEVER);
    return 1;
  }
  Drain *drain = drain_new(L, loop, stream);
  if (stream_refuses(L, loop, stream, SHUT_DOWN)) return 1;
  drain_enlist(L, loop, stream, drain, &stream->enders);
  if (stream->ending == STAYS_OPEN) stream->ending = SHUTTING_DOWN;
  stream_flush_queue_now(L, loop, stream);
  return 1;
}

static void check_progress(Loop *loop, Timer *timer) {
  lua_State *L = loop_state(loop);
  Stream *stream = CONTAINER_OF(timer, Stream, drain_timer);
  int top = lua_gettop(L);
  anchor_push(L, stream->anchor);
  stream_flush_queue_now(L, loop,
                         stream); /* the poller only tells of room once there is a lot of it */
  if (stream->ending == CLOSING && !stream->has_deadline &&
      stream->output.sent > stream->sent_at_timer) {
    stream->sent_at_timer = stream->output.sent;
    timer->deadline = loop_deadline(loop, EXIT_TIMEOUT);
    timer_start(loop_reactor(loop), timer);
  } else if (stream->ending == CLOSING) {
    error_push(L, "timeout", "the stream was closed with %I bytes that the peer did not take",
               (lua_Integer)output_size(&stream->output));
    stream_fail(L, loop, stream);
  }
  lua_settop(L, top);
}

static void limit_draining(lua_State *L, Loop *loop, Stream *stream, Nanos deadline) {
  if (deadline == NEVER || (deadline == AT_ONCE && timer_running(&stream->drain_timer))) return;
  stream->has_deadline = deadline != AT_ONCE;
  stream->sent_at_timer = stream->output.sent;
  stream->drain_timer.fire = check_progress;
  timer_stop(loop_reactor(loop), &stream->drain_timer);
  stream->drain_timer.deadline =
      stream->has_deadline ? deadline : loop_deadline(loop, EXIT_TIMEOUT);
  if (!timer_start(loop_reactor(loop), &stream->drain_timer)) raise_no_memory(L);
}

/* Has the "closed" error on top, and pops it. A writer that waits is told, so that it stops. */
static void reject_waiters(lua_State *L, Loop *loop, Stream *stream) {
  if (stream->opening) {
    lua_pushvalue(L, -1);
    promise_reject(L, loop, stream->opening);
  }
  while (stream->writers) {
    Drain *drain = drain_of(stream->writers);
    lua_pushvalue(L, -1);
    if (promise_is_awaited(&drain->promise)) {
      promise_reject(L, loop, &drain->promise);
      continue;
    }
    lua_pop(L, 1);
    list_remove(&stream->writers, &drain->link);
    drain->list = &stream->enders;
    list_append(&stream->enders, &drain->link);
  }
  wait_queue_reject_all(L, loop, &stream->readers);
}

static bool has_waiters(const Stream *stream) {
  return stream->opening || stream->writers || stream->readers.requests;
}

void stream_begin_close(lua_State *L, Loop *loop, Stream *stream, Nanos deadline) {
  Drain *drain = drain_new(L, loop, stream);
  drain->closes = true;
  if (has_waiters(stream)) {
    error_push(L, "closed", "the stream was closed");
    if (stream->ending < CLOSING) stream->ending = CLOSING;
    reject_waiters(L, loop, stream);
  }
  if (stream->failed) {
    stream_release(loop, stream);
    lua_getiuservalue(L, 1, STREAM_FAILURE);
    lua_replace(L, -2);
    return;
  }
  drain_enlist(L, loop, stream, drain, &stream->enders);
  if (stream->ending < CLOSING) stream->ending = CLOSING;
  stream_flush_queue_now(L, loop, stream);
  if (stream->ending == CLOSING) limit_draining(L, loop, stream, deadline);
}

size_t stream_abort(lua_State *L, Loop *loop, Stream *stream) {
  bool idle = !has_waiters(stream) && !stream->anchor;
  if (!idle) error_push(L, "closed", "the stream was aborted");
  size_t dropped = output_size(&stream->output);
  stream_drop_output(L, loop, stream);
  stream_release(loop, stream);
  if (idle) return dropped;
  drains_reject(L, loop, &stream->writers);
  drains_reject(L, loop, &stream->flushers);
  drains_reject(L, loop, &stream->enders);
  reject_waiters(L, loop, stream);
  stream_drop_anchor(L, loop, stream);
  return dropped;
}

static bool wait_for_room(Stream *stream, Nanos deadline) {
  if (stream->transport->is_file) return stream->transport->block(stream, deadline);
  return descriptor_probe(stream->watch.fd, stream->write_needs, deadline) != 0;
}

void stream_finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  Stream *stream = CONTAINER_OF(handle, Stream, handle);
  if (stream->opening || stream->never_opened) return;
  /* A call on the thread pool takes a moment, even if a stuck peer has used up the time-out. */
  if (stream->transport->is_file && stream->output.chunks) *give_up_at = clock_now() + EXIT_TIMEOUT;
  int error;
  for (bool last_try = false;; last_try = !wait_for_room(stream, *give_up_at)) {
    uint64_t before = stream->output.sent;
    error = stream_send(NULL, loop, stream);
    bool progress = stream->output.sent > before;
    if (progress) *give_up_at = clock_now() + EXIT_TIMEOUT;
    if (error != EAGAIN || (last_try && !progress)) break;
  }
  while (!error && !stream->failed && stream->transport->prepare_close &&
         !stream->transport->prepare_close(stream))
    if (clock_now() >= *give_up_at || !wait_for_room(stream, *give_up_at)) break;
  if (!error && !stream->failed) stream_linger(loop, stream);
  if (!error) return;
  const char *code, *reason = error == EAGAIN       ? "the peer did not take them"
                              : error == ETRANSPORT ? stream->transport->explain(stream, &code)
                                                    : errno_text(error);
  fprintf(stderr, "evloop: %zu bytes could not be delivered to a %s stream: %s\n",
          output_size(&stream->output), handle->kind->name, reason);
}
