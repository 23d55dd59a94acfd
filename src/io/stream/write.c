#include "io/stream/drain.h"

#include "io/stream/linger.h"

#include <errno.h>

#define HIGH_WATER ((size_t)64 << 10)

/* A queue that needs more than this at one go lets the loop take a turn in between. */
#define MAX_WRITES_IN_A_ROW 64

/* This much output counts as one await that is ready. */
#define BYTES_PER_AWAIT 4096

/* Failing */

void stream_drop_output(lua_State *L, Loop *loop, Stream *stream) {
  output_advance(L, loop, &stream->output, output_size(&stream->output));
  stream->write_blocked = false;
}

/* One rejected promise stands for the failure from now on: later calls return it, and it is
 * reported unless one of them is awaited. */
void stream_fail(lua_State *L, Loop *loop, Stream *stream) {
  int error = lua_gettop(L);
  lua_pushinteger(L, (lua_Integer)output_size(&stream->output));
  lua_setfield(L, error, "undelivered");
  if (!stream->anchor || stream->failed) return;
  /* The newest promise that its caller may still await serves, if there is one. */
  List newest = stream->enders     ? stream->enders
                : stream->flushers ? stream->flushers
                                   : stream->writers;
  Promise *failure = newest ? &drain_of(newest->previous)->promise : promise_new_plain(L, loop);
  if (newest) {
    list_remove(((Drain *)failure)->list, newest->previous);
    promise_push(L, failure);
  }
  promise_pin(L, loop, failure, -1);
  stream->failed = true;
  int index = lua_gettop(L);
  anchor_push(L, stream->anchor);
  lua_pushvalue(L, index);
  lua_setiuservalue(L, -2, STREAM_FAILURE);
  stream_drop_output(L, loop, stream);
  if (stream->ending == CLOSING) stream_release(loop, stream);
  lua_pushvalue(L, error);
  bool seen = drains_reject(L, loop, &stream->writers);
  seen |= drains_reject(L, loop, &stream->flushers);
  seen |= drains_reject(L, loop, &stream->enders);
  (seen ? promise_reject_quietly : promise_reject)(L, loop, failure);
  stream_drop_anchor(L, loop, stream);
}

static void fail(lua_State *L, Loop *loop, Stream *stream, int error) {
  int top = lua_gettop(L);
  anchor_push(L, stream->anchor);
  stream_push_error(L, stream, error, "cannot write");
  stream_fail(L, loop, stream);
  lua_settop(L, top);
}

/* Sending */

int stream_send(lua_State *L, Loop *loop, Stream *stream) {
  for (int writes = 0; stream->output.chunks; writes++) {
    if (writes == MAX_WRITES_IN_A_ROW && stream->write_needs == IO_WRITE) return EAGAIN;
    Slice slices[MAX_SLICES];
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
    if (transport->prepare_close && !transport->prepare_close(stream)) return EAGAIN;
    stream_linger(loop, stream);
    return stream_release(loop, stream);
  }
  int error = stream->ending == SHUTTING_DOWN ? transport->shutdown(stream) : 0;
  if (stream->ending == SHUTTING_DOWN && !error) stream->ending = SHUT_DOWN;
  return error;
}

void stream_flush_queue(lua_State *L, Loop *loop, Stream *stream) {
  if (!stream->anchor || stream->opening || stream->never_opened) return;
  int error = !stream->write_blocked ? stream_send(L, loop, stream)
              : stream->watch_error  ? stream->watch_error
                                     : EAGAIN;
  if (!error) error = end_output(loop, stream);
  stream->write_blocked = error == EAGAIN;
  if (error && error != EAGAIN) {
    fail(L, loop, stream, error);
    return;
  }
  drains_fulfil(L, loop, stream, &stream->writers);
  drains_fulfil(L, loop, stream, &stream->flushers);
  if (stream->ending == SHUT_DOWN || stream->ending == CLOSED)
    drains_fulfil(L, loop, stream, &stream->enders);
  if (!stream->output.chunks && !stream->write_blocked && !stream->enders)
    stream_drop_anchor(L, loop, stream);
}

void stream_flush_queue_now(lua_State *L, Loop *loop, Stream *stream) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (stream->write_needs && !stream->opening) stream->write_blocked = false;
  stream_flush_queue(L, loop, stream);
  stream_watch(loop, stream);
}

bool stream_refuses(lua_State *L, Loop *loop, const Stream *stream, Ending most) {
  if (stream->failed) {
    lua_getiuservalue(L, 1, STREAM_FAILURE);
  } else if (stream->ending > most) {
    error_push(L, "closed", "cannot write: the stream is %s",
               stream->ending < CLOSING ? "shut down" : "closed");
    promise_wrap(L, loop, REJECTED);
  }
  return stream->failed || stream->ending > most;
}

Stream *stream_check_writable(lua_State *L, Loop *loop) {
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
    promise_push_done(L, loop);
  } else {
    drain->target = target;
    drain_enlist(L, loop, stream, drain, list);
  }
  return 1;
}

int stream_write(lua_State *L, Loop *loop) {
  Stream *stream = stream_check_writable(L, loop);
  int top = lua_gettop(L);
  for (int i = 2; i <= top; i++) luaL_checkstring(L, i);
  if (stream_refuses(L, loop, stream, STAYS_OPEN)) return 1;
  stream_anchor(L, loop, stream);
  deferred_add(loop, &stream->deferred);
  uint64_t before = stream->output.added;
  for (int i = 2; i <= top; i++) output_add(L, loop, &stream->output, i);
  /* Or a task whose writes are all ready would send many megabytes before anybody else ran. */
  await_spend(loop, (stream->output.added - before) / BYTES_PER_AWAIT);
  if (!loop_in_task(loop) ||
      (output_size(&stream->output) > HIGH_WATER && !stream->write_blocked)) {
    stream_flush_queue_now(L, loop, stream);
    if (!stream->readers.wanted && !stream->watch_error) deferred_remove(loop, &stream->deferred);
  }
  return push_drained(L, loop, stream, HIGH_WATER, &stream->writers);
}

int stream_flush(lua_State *L, Loop *loop) {
  Stream *stream = stream_check_writable(L, loop);
  if (stream_refuses(L, loop, stream, CLOSING)) return 1;
  stream_flush_queue_now(L, loop, stream);
  return push_drained(L, loop, stream, 0, &stream->flushers);
}
