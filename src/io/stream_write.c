#include "io/stream.h"

#include "scheduler/error.h"
#include "scheduler/exiting.h"
#include "scheduler/failures.h"
#include "scheduler/promise_api.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define HIGH_WATER ((size_t)64 << 10)

/* A queue that needs more than this at one go lets the loop take a turn in between. */
#define MOST_WRITES_IN_A_ROW 64

/* A promise that waits for output to be sent. It is pinned while it is in one of the stream's
 * lists, and the stream is anchored while those are not empty. */
typedef struct Drain {
  Promise promise;
  Link link;
  List *list;
  uint64_t target;
  bool closes;
} Drain;

static void drain_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L, (void)loop;
  Drain *drain = (Drain *)promise;
  list_discard(drain->list, &drain->link);
}

static Drain *first_of(List list) { return OWNER_OF(list, Drain, link); }

/* Pushes a drain that is in no list yet. */
static Drain *drain_new(lua_State *L, Loop *loop, const Stream *stream) {
  static const Kind kind = {.name = "write", .flags = PASSIVE | EXTERNAL, .settled = drain_settled};
  Drain *drain = promise_new(L, loop, &kind, sizeof *drain, 1);
  *drain = (Drain){.promise = drain->promise};
  if (stream->handle.unreferenced) drain->promise.flags |= UNREFERENCED | WEAK;
  return drain;
}

/* The stream is at index 1. */
static void hold(lua_State *L, Loop *loop, Stream *stream) {
  if (stream->anchor) return;
  stream->anchor = anchor_new(L, loop, 1);
  handle_set_busy(loop, &stream->handle, true);
  loop_take_in_hand(loop);
}

static void let_go(lua_State *L, Loop *loop, Stream *stream) {
  if (!stream->anchor) return;
  anchor_drop(L, loop, stream->anchor);
  stream->anchor = 0;
  handle_set_busy(loop, &stream->handle, false);
}

/* The drain is on top. */
static void enlist(lua_State *L, Loop *loop, Stream *stream, Drain *drain, List *list) {
  hold(L, loop, stream);
  promise_pin(L, loop, &drain->promise, -1);
  drain->list = list;
  list_append(list, &drain->link);
}

/* Failing */

/* Has the error on top. Returns whether anybody was waiting. */
static bool reject_all(lua_State *L, Loop *loop, List *list) {
  bool seen = false;
  while (*list) {
    Promise *promise = &first_of(*list)->promise;
    seen |= promise->waiters != NULL;
    promise->flags |= OBSERVED;
    lua_pushvalue(L, -1);
    promise_reject(L, loop, promise);
  }
  return seen;
}

static void drop_output(lua_State *L, Loop *loop, Stream *stream) {
  output_advance(L, loop, &stream->output, output_size(&stream->output));
  stream->clogged = false;
}

/* The stream is anchored, and the error on top. One rejected promise stands for the failure from
 * now on: later calls return it, and it is reported unless one of them is awaited. */
static void fail_with(lua_State *L, Loop *loop, Stream *stream) {
  int error = lua_gettop(L);
  lua_pushinteger(L, (lua_Integer)output_size(&stream->output));
  lua_setfield(L, error, "undelivered");
  Promise *failure = promise_new_plain(L, loop);
  if (!stream->anchor || stream->failed) return; /* a finaliser has been here */
  stream->failed = true;
  /* The newest promise that its caller may still await serves, if there is one. */
  List newest = stream->enders     ? stream->enders
                : stream->flushers ? stream->flushers
                                   : stream->writers;
  if (newest) {
    failure = &first_of(newest->previous)->promise;
    list_remove(((Drain *)failure)->list, newest->previous);
    promise_push(L, failure);
  }
  int index = lua_gettop(L);
  anchor_push(L, stream->anchor);
  lua_pushvalue(L, index);
  lua_setiuservalue(L, -2, STREAM_FAILURE);
  drop_output(L, loop, stream);
  if (stream->ending == CLOSING) stream_release(loop, stream);
  lua_pushvalue(L, error);
  bool seen = reject_all(L, loop, &stream->writers);
  seen |= reject_all(L, loop, &stream->flushers);
  seen |= reject_all(L, loop, &stream->enders);
  if (seen) failure->flags |= OBSERVED;
  promise_settle(L, loop, failure, index, REJECTED, 1);
  let_go(L, loop, stream);
}

static void fail(lua_State *L, Loop *loop, Stream *stream, int error) {
  int top = lua_gettop(L);
  anchor_push(L, stream->anchor);
  stream_push_error(L, loop, stream, error, "cannot write");
  fail_with(L, loop, stream);
  lua_settop(L, top);
}

/* Sending */

/* Returns 0 once all is sent, or an errno value. */
static int send_queue(lua_State *L, Loop *loop, Stream *stream) {
  for (int writes = 0; stream->output.chunks; writes++) {
    if (writes == MOST_WRITES_IN_A_ROW && stream->write_needs == IO_WRITE) return EAGAIN;
    Slice slices[MOST_SLICES];
    int count = output_peek(&stream->output, slices);
    Transfer sent = stream->transport->write(loop, stream, slices, count);
    if (sent < 0) return (int)-sent;
    output_advance(L, loop, &stream->output, (size_t)sent);
  }
  return 0;
}

static int end_output(Loop *loop, Stream *stream) {
  const Transport *transport = stream->transport;
  if (stream->ending == CLOSING) {
    if (transport->say_goodbye) transport->say_goodbye(stream);
    return stream_release(loop, stream);
  }
  int error = stream->ending == SHUTTING_DOWN ? transport->shutdown(stream) : 0;
  if (stream->ending == SHUTTING_DOWN && !error) stream->ending = SHUT_DOWN;
  return error;
}

static void fulfil_reached(lua_State *L, Loop *loop, const Stream *stream, List *list) {
  while (*list && first_of(*list)->target <= stream->output.sent) {
    bool closes = first_of(*list)->closes;
    if (closes) lua_pushinteger(L, 0);
    promise_fulfil(L, loop, &first_of(*list)->promise, closes);
  }
}

void stream_pump(lua_State *L, Loop *loop, Stream *stream) {
  if (!stream->anchor || stream->opening) return;
  int error = !stream->clogged      ? send_queue(L, loop, stream)
              : stream->watch_error ? stream->watch_error
                                    : EAGAIN;
  if (!error) error = end_output(loop, stream);
  stream->clogged = error == EAGAIN;
  if (error && error != EAGAIN) {
    fail(L, loop, stream, error);
    return;
  }
  fulfil_reached(L, loop, stream, &stream->writers);
  fulfil_reached(L, loop, stream, &stream->flushers);
  if (stream->ending == SHUT_DOWN || stream->ending == CLOSED)
    fulfil_reached(L, loop, stream, &stream->enders);
  if (!stream->output.chunks && !stream->clogged && !stream->enders) let_go(L, loop, stream);
}

static void pump_now(lua_State *L, Loop *loop, Stream *stream) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (stream->write_needs) stream->clogged = false;
  stream_pump(L, loop, stream);
  stream_watch(loop, stream);
}

/* If the stream at index 1 takes no more bytes, pushes a rejected promise that says why. */
static bool refuses(lua_State *L, Loop *loop, const Stream *stream, Ending most) {
  if (stream->failed) {
    lua_getiuservalue(L, 1, STREAM_FAILURE);
  } else if (stream->ending > most) {
    error_push(L, loop, "closed", "cannot write: the stream is %s",
               stream->ending < CLOSING ? "shut down" : "closed");
    promise_wrap(L, loop, REJECTED);
  }
  return stream->failed || stream->ending > most;
}

static Stream *check_writable(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  luaL_argcheck(L, stream->can_write, 1, "the stream is only for reading");
  return stream;
}

/* Pushes a promise of there being no more than `left` of the bytes that are queued now. */
static int push_drained(lua_State *L, Loop *loop, Stream *stream, size_t left, List *list) {
  uint64_t target = stream->output.added -
                    (output_size(&stream->output) > left ? left : output_size(&stream->output));
  Drain *drain = stream->output.sent < target ? drain_new(L, loop, stream) : NULL;
  if (stream->failed) {
    lua_getiuservalue(L, 1, STREAM_FAILURE);
  } else if (!drain || stream->output.sent >= target) {
    loop_push(L, loop, KEPT_DONE);
  } else {
    drain->target = target;
    enlist(L, loop, stream, drain, list);
  }
  return 1;
}

int stream_write(lua_State *L) {
  Loop *loop = loop_enter(L);
  Stream *stream = check_writable(L, loop);
  int top = lua_gettop(L);
  for (int i = 2; i <= top; i++) luaL_checkstring(L, i);
  if (refuses(L, loop, stream, STAYS_OPEN)) return 1;
  hold(L, loop, stream);
  chore_add(loop, &stream->chore);
  for (int i = 2; i <= top; i++) output_add(L, loop, &stream->output, i);
  if (!loop->current || (output_size(&stream->output) > HIGH_WATER && !stream->clogged)) {
    pump_now(L, loop, stream);
    if (!stream->readers.wanted && !stream->watch_error) chore_drop(loop, &stream->chore);
  }
  return push_drained(L, loop, stream, HIGH_WATER, &stream->writers);
}

int stream_flush(lua_State *L) {
  Loop *loop = loop_enter(L);
  Stream *stream = check_writable(L, loop);
  if (refuses(L, loop, stream, CLOSING)) return 1;
  pump_now(L, loop, stream);
  return push_drained(L, loop, stream, 0, &stream->flushers);
}

/* Ending */

int stream_shutdown(lua_State *L) {
  Loop *loop = loop_enter(L);
  Stream *stream = check_writable(L, loop);
  lua_settop(L, 1);
  if (stream->transport && !stream->transport->shutdown) {
    stream_begin_close(L, loop, stream, NEVER);
    return 1;
  }
  Drain *drain = drain_new(L, loop, stream);
  if (refuses(L, loop, stream, SHUT_DOWN)) return 1;
  enlist(L, loop, stream, drain, &stream->enders);
  if (stream->ending == STAYS_OPEN) stream->ending = SHUTTING_DOWN;
  pump_now(L, loop, stream);
  return 1;
}

static void check_progress(Loop *loop, Timer *timer) {
  lua_State *L = loop->co;
  Stream *stream = OWNER_OF(timer, Stream, drain_timer);
  int top = lua_gettop(L);
  anchor_push(L, stream->anchor);
  pump_now(L, loop, stream); /* the poller only tells of room once there is a lot of it */
  if (stream->ending == CLOSING && !stream->has_deadline &&
      stream->output.sent > stream->sent_at_timer) {
    stream->sent_at_timer = stream->output.sent;
    timer->deadline = loop_deadline(loop, PATIENCE_AT_END);
    timer_start(&loop->reactor, timer);
  } else if (stream->ending == CLOSING) {
    error_push(L, loop, "timeout", "the stream was closed with %I bytes that the peer did not take",
               (lua_Integer)output_size(&stream->output));
    fail_with(L, loop, stream);
  }
  lua_settop(L, top);
}

/* Has the "closed" error on top, and pops it. A writer that waits is told, so that it stops. */
static void dismiss_waiters(lua_State *L, Loop *loop, Stream *stream) {
  if (stream->opening) {
    lua_pushvalue(L, -1);
    promise_reject(L, loop, stream->opening);
  }
  while (stream->writers) {
    Drain *drain = first_of(stream->writers);
    lua_pushvalue(L, -1);
    if (drain->promise.waiters) {
      promise_reject(L, loop, &drain->promise);
      continue;
    }
    lua_pop(L, 1);
    list_remove(&stream->writers, &drain->link);
    drain->list = &stream->enders;
    list_append(&stream->enders, &drain->link);
  }
  line_reject_all(L, loop, &stream->readers);
}

static bool has_waiters(const Stream *stream) {
  return stream->opening || stream->writers || stream->readers.takers;
}

void stream_begin_close(lua_State *L, Loop *loop, Stream *stream, Nanos deadline) {
  Drain *drain = drain_new(L, loop, stream);
  drain->closes = true;
  if (has_waiters(stream)) {
    error_push(L, loop, "closed", "the stream was closed");
    if (stream->ending < CLOSING) stream->ending = CLOSING;
    dismiss_waiters(L, loop, stream);
  }
  if (stream->failed) {
    stream_release(loop, stream);
    lua_getiuservalue(L, 1, STREAM_FAILURE);
    lua_replace(L, -2);
    return;
  }
  enlist(L, loop, stream, drain, &stream->enders);
  if (stream->ending < CLOSING) stream->ending = CLOSING;
  pump_now(L, loop, stream);
  if (stream->ending != CLOSING || (timer_running(&stream->drain_timer) && deadline == AT_ONCE))
    return;
  stream->has_deadline = deadline != AT_ONCE;
  stream->sent_at_timer = stream->output.sent;
  stream->drain_timer.fire = check_progress;
  timer_stop(&loop->reactor, &stream->drain_timer);
  stream->drain_timer.deadline =
      stream->has_deadline ? deadline : loop_deadline(loop, PATIENCE_AT_END);
  if (!timer_start(&loop->reactor, &stream->drain_timer)) raise_no_memory(L);
}

size_t stream_abort(lua_State *L, Loop *loop, Stream *stream) {
  bool idle = !has_waiters(stream) && !stream->anchor;
  if (!idle) error_push(L, loop, "closed", "the stream was aborted");
  size_t dropped = output_size(&stream->output);
  drop_output(L, loop, stream);
  stream_release(loop, stream);
  if (idle) return dropped;
  reject_all(L, loop, &stream->writers);
  reject_all(L, loop, &stream->flushers);
  reject_all(L, loop, &stream->enders);
  dismiss_waiters(L, loop, stream);
  let_go(L, loop, stream);
  return dropped;
}

static bool wait_for_room(Stream *stream, Nanos deadline) {
  if (stream->transport->block) return stream->transport->block(stream, deadline);
  return descriptor_probe(stream->watch.fd, stream->write_needs, deadline) != 0;
}

void stream_finish(Loop *loop, Handle *handle, Nanos *give_up_at) {
  Stream *stream = OWNER_OF(handle, Stream, handle);
  if (stream->opening) return;
  int error;
  for (bool last_try = false;; last_try = !wait_for_room(stream, *give_up_at)) {
    uint64_t before = stream->output.sent;
    error = send_queue(NULL, loop, stream);
    bool progress = stream->output.sent > before;
    if (progress) *give_up_at = clock_now() + PATIENCE_AT_END;
    if (error != EAGAIN || (last_try && !progress)) break;
  }
  if (!error && stream->transport->say_goodbye) stream->transport->say_goodbye(stream);
  if (!error) return;
  const char *code, *reason = error == EAGAIN       ? "the peer did not take them"
                              : error == ETRANSPORT ? stream->transport->explain(stream, &code)
                                                    : strerror(error);
  fprintf(stderr, "evloop: %zu bytes could not be delivered to a %s stream: %s\n",
          output_size(&stream->output), handle->kind->name, reason);
}
