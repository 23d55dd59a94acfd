/* A connection's time limits for C modules: how long it may make no progress while it is in use,
 * and how long it is kept while it is idle. One timer serves both. It is only ever brought forward,
 * and works out what is due when it fires, so a request on a busy connection does not touch it. */
#include "io/stream/stream.h"

#include "platform/socket.h"

#include <errno.h>

/* A stall is this many checks in a row, within one limit, that find nothing moved. */
#define CHECKS 4

#define UNKNOWN UINT64_MAX

/* A stream that has been idle for less is reused without a look at its socket. */
#define FRESH MILLISECOND

static void on_timer(Loop *loop, Timer *timer);

/* Returns false if there is no memory. */
static bool check_by(Loop *loop, Watchdog *watchdog, Nanos deadline) {
  Timer *timer = &watchdog->timer;
  if (deadline == NEVER || (timer_running(timer) && timer->deadline <= deadline)) return true;
  timer_stop(loop_reactor(loop), timer);
  timer->fire = on_timer;
  timer->deadline = deadline;
  return timer_start(loop_reactor(loop), timer);
}

static bool check_soon(Loop *loop, Watchdog *watchdog) {
  return watchdog->limit == NEVER ||
         check_by(loop, watchdog, loop_deadline(loop, watchdog->limit / CHECKS + 1));
}

/* What the system still holds has not been taken by the peer. */
static uint64_t bytes_moved(const Stream *stream) {
  uint64_t moved = stream->origins.position + input_size(&stream->input) + stream->output.sent;
  return stream->transport->is_socket ? moved - socket_undelivered(stream->watch.fd, true) : moved;
}

static bool is_awaited(const Stream *stream) {
  return stream->readers.wanted || stream->write_blocked || stacked_awaits_input(stream);
}

static void check_progress(Loop *loop, Stream *stream) {
  Watchdog *watchdog = &stream->watchdog;
  uint64_t moved = is_awaited(stream) ? bytes_moved(stream) : UNKNOWN;
  watchdog->stalls = moved != UNKNOWN && moved == watchdog->moved ? watchdog->stalls + 1 : 0;
  watchdog->moved = moved;
  if (watchdog->stalls < CHECKS && check_soon(loop, watchdog)) return;
  int error = watchdog->stalls < CHECKS ? ENOMEM : ESTALLED;
  if (!stream->read_error) stream->read_error = error;
  stream->read_blocked = false;
  if (stream->anchor && !stream->write_error) stream->write_error = error;
  stream_on_io(loop_state(loop), loop, stream, 0);
}

static void on_timer(Loop *loop, Timer *timer) {
  Stream *stream = CONTAINER_OF(timer, Stream, watchdog.timer);
  Watchdog *watchdog = &stream->watchdog;
  if (stream->handle.spare) {
    Nanos deadline = time_after(watchdog->idle_since, watchdog->limit);
    if (deadline <= loop_deadline(loop, 0) || !check_by(loop, watchdog, deadline))
      stream_drop(loop, stream);
  } else if (watchdog->limit != NEVER) {
    check_progress(loop, stream);
  }
}

void stream_set_timeout(lua_State *L, Loop *loop, Stream *stream, Nanos limit) {
  Watchdog *watchdog = &stream->watchdog;
  if (stream->ending == CLOSED || stream->handle.spare) return;
  watchdog->limit = limit;
  watchdog->moved = UNKNOWN;
  if (!check_soon(loop, watchdog)) raise_no_memory(L);
}

static bool is_in_use(const Stream *stream) {
  return stream->anchor || stream->readers.requests || stream->opening ||
         stream->drains[DRAIN_SCOPE];
}

static void abort_now(Loop *loop, Timer *timer) {
  stream_abort_handle(loop_state(loop), loop, &CONTAINER_OF(timer, Stream, watchdog.timer)->handle);
}

void stream_discard(Loop *loop, Stream *stream) {
  if (stream->ending == CLOSED) return;
  if (is_in_use(stream)) {
    check_by(loop, &stream->watchdog, loop_deadline(loop, 0));
    stream->watchdog.timer.fire = abort_now;
  } else {
    stream_mark_cut_short(loop, stream);
    stream_release(loop, stream);
  }
}

static bool is_quiet(const Stream *stream) {
  return input_size(&stream->input) == 0 && !stream->at_end && !stream->read_error &&
         !stream->write_error && stream->ending == STAYS_OPEN;
}

bool stream_check_idle(Loop *loop, Stream *stream) {
  stream_fill(loop, stream);
  if (is_quiet(stream)) {
    stream_watch(loop, stream);
    return true;
  }
  stream_drop(loop, stream);
  return false;
}

bool stream_set_idle(Loop *loop, Stream *stream, Nanos limit) {
  Watchdog *watchdog = &stream->watchdog;
  if (stream->ending == CLOSED) return false;
  if (is_in_use(stream)) {
    stream_discard(loop, stream);
    return false;
  }
  watchdog->limit = limit;
  watchdog->idle_since = loop_deadline(loop, 0);
  if (limit == 0 || !is_quiet(stream) ||
      !check_by(loop, watchdog, time_after(watchdog->idle_since, limit))) {
    stream_drop(loop, stream);
    return false;
  }
  stream->handle.spare = true;
  return stream_check_idle(loop, stream);
}

int stream_reuse(Loop *loop, Stream *stream, bool careful) {
  Watchdog *watchdog = &stream->watchdog;
  if (stream->ending == CLOSED) return EPIPE;
  if (!stream->handle.spare) return EBUSY;
  if (careful || loop_deadline(loop, 0) > time_after(watchdog->idle_since, FRESH)) {
    stream->read_blocked = false;
    if (!stream_check_idle(loop, stream)) return EPIPE;
  }
  stream->handle.spare = false;
  watchdog->limit = NEVER;
  stream_watch(loop, stream);
  return 0;
}
