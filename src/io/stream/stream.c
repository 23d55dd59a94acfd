#include "io/stream/stream.h"

#include "io/dispose.h"
#include "io/fs/file_position.h"
#include "io/net/addresses.h"

#include <errno.h>

#define ENEVER_OPENED 100004

void stream_push_error(lua_State *L, Stream *stream, int error, const char *action) {
  if (error == ETRANSPORT) {
    const char *code, *message = stream->transport->explain(stream, &code);
    error_push(L, code, "%s: %s", action, message);
  } else if (error == ECLOSE_TIMEOUT) {
    error_push(L, "timeout", "the stream was closed with %I bytes that the peer did not take",
               (lua_Integer)output_size(&stream->output));
  } else if (error == ESTALLED) {
    error_push(L, "timeout", "%s: there was no progress for %I ms", action,
               (lua_Integer)(stream_bottom(stream)->watchdog.limit / MILLISECOND));
  } else if (error == ENEVER_OPENED) {
    error_push(L, "closed", "%s: the stream was closed before its handshake ended", action);
  } else {
    error_push_errno(L, error, action);
  }
  error_set_path(L, stream->path);
  /* A reader such as `head` has had enough, which is no fault of the script. */
  if (stream->is_standard && error == EPIPE) uncaught_omit_traceback(L);
  if (stream_is_departure(stream, error)) stream_note_departure(L, stream);
}

void stream_push_closed(lua_State *L, const Stream *stream, const char *message) {
  error_push(L, "closed", "%s", message);
  error_set_path(L, stream->path);
}

/* Events */

void stream_watch(Loop *loop, Stream *stream) {
  if (UNLIKELY(stream_is_stacked(stream))) stream = stream_bottom(stream);
  if (stream->ending == CLOSED) return;
  bool reader_waits =
      stream->read_blocked && !stream->opening &&
      (stream->readers.wanted || (UNLIKELY(stream->uppers) && stacked_awaits_input(stream)));
  reader_waits |= stream->handle.spare;
  if (UNLIKELY(stream->is_standard) && reader_waits) fflush(stdout); /* it may hold a prompt */
  unsigned wanted =
      (reader_waits ? stream->read_needs : 0) | (stream->write_blocked ? stream->write_needs : 0);
  if (!io_watch(loop, &stream->watch, wanted)) deferred_add(loop, &stream->deferred);
}

static void continue_opening(lua_State *L, Loop *loop, Promise *opening) {
  if (!promise_pending(opening)) return;
  int top = lua_gettop(L);
  promise_push(L, opening);
  lua_getiuservalue(L, -1, 1);
  Stream *stream = lua_touserdata(L, -1);
  int error = stream->watch.error ? stream->watch.error : stream->transport->open(L, stream);
  stream->write_blocked = error == EAGAIN;
  if (error && error != EAGAIN) {
    lua_getiuservalue(L, -1, STREAM_LABEL);
    stream_push_error(L, stream, error, lua_tostring(L, -1));
  }
  if (error != EAGAIN) promise_settle(L, loop, opening, error ? REJECTED : FULFILLED, 1);
  stream_watch(loop, stream);
  lua_settop(L, top);
}

/* Whatever has an interest in the stream keeps it alive; it is held here until the end. */
static void push_stream(lua_State *L, const Stream *stream) {
  if (stream->anchor) {
    anchor_push(L, stream->anchor);
  } else if (stream->opening) {
    promise_push_user_value(L, stream->opening, 1);
  } else if (stream->readers.requests) {
    wait_queue_push_source(L, &stream->readers);
  } else {
    lua_pushnil(L);
  }
}

FLATTEN void stream_on_io(lua_State *L, Loop *loop, Stream *stream, unsigned events) {
  push_stream(L, stream);
  if (!stream->read_needs || events & stream->read_needs) stream->read_blocked = false;
  if (!stream->write_needs || events & stream->write_needs) stream->write_blocked = false;
  if (UNLIKELY(stream->handle.spare)) stream_check_idle(loop, stream);
  if (stream->opening) promise_visit_anchored(L, loop, stream->opening, continue_opening);
  if (!stream->opening) {
    if (stream->anchor) stream_flush_queue(L, loop, stream);
    if (UNLIKELY(stream->uppers) && (!stream->read_blocked || stream->watch.error))
      stacked_wake_readers(loop, stream);
    stream_serve_readers(L, loop, stream);
  }
  stream_watch(loop, stream);
  lua_pop(L, 1);
}

static void on_event(Loop *loop, Watch *watch, unsigned events) {
  stream_on_io(loop_state(loop), loop, CONTAINER_OF(watch, Stream, watch), events);
}

static void on_next_turn(Loop *loop, Timer *timer) {
  stream_on_io(loop_state(loop), loop, CONTAINER_OF(timer, Stream, next_turn), 0);
}

/* A turn fires the timers that were due when it began, and this one is not among them. A frozen
 * clock would never reach it, as the stream's reader is outstanding. */
bool stream_retry_next_turn(Loop *loop, Stream *stream) {
  if (timer_running(&stream->next_turn)) return true;
  stream->next_turn.fire = on_next_turn;
  stream->next_turn.deadline = loop_deadline(loop, loop_reactor(loop)->frozen ? 0 : 1);
  return timer_start(loop_reactor(loop), &stream->next_turn);
}

static void on_deferred(lua_State *L, Loop *loop, Deferred *deferred) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  stream_on_io(L, loop, CONTAINER_OF(deferred, Stream, deferred), 0);
}

/* Life */

Stream *stream_new(lua_State *L, Loop *loop) { return stream_new_sized(L, loop, sizeof(Stream)); }

void *stream_new_sized(lua_State *L, Loop *loop, size_t size) {
  Stream *stream = object_new(L, loop, &stream_class, size, STREAM_VALUES);
  stream->loop = loop;
  stream->ending = CLOSED;
  stream->readers.kind = &stream_reader_queue;
  stream->deferred.run = on_deferred;
  return stream;
}

void stream_attach(Loop *loop, Stream *stream, const Transport *transport, int fd,
                   unsigned directions) {
  stream->transport = transport;
  stream->watch = (Watch){.fd = fd, .fire = on_event};
  if (fd >= 0) watch_claim(&loop_reactor(loop)->watches, &stream->watch);
  bool is_polled = !transport->is_file && !stream_is_stacked(stream);
  stream->read_needs = is_polled ? IO_READ : 0;
  stream->write_needs = is_polled ? IO_WRITE : 0;
  stream->can_read = directions & IO_READ;
  stream->can_write = directions & IO_WRITE;
  stream->ending = STAYS_OPEN;
  handle_add(loop, &stream->handle, &transport->kind);
  if (!stream_is_stacked(stream)) final_flush_add(stream);
}

int stream_release(Loop *loop, Stream *stream) {
  if (stream->ending == CLOSED) return 0;
  stream->ending = CLOSED;
  stream->write_blocked = false;
  pipings_wake(loop, stream);
  if (stream->uppers && loop_is_open(loop)) {
    stacked_wake_readers(loop, stream);
    stacked_wake_writers(loop, stream);
  }
  final_flush_remove(stream);
  if (stream->sibling) stream->sibling->sibling = NULL;
  stream->sibling = NULL;
  io_unwatch(loop, &stream->watch);
  timer_stop(loop_reactor(loop), &stream->drain_timer);
  timer_stop(loop_reactor(loop), &stream->next_turn);
  timer_stop(loop_reactor(loop), &stream->watchdog.timer);
  if (!stream->anchor) deferred_remove(loop, &stream->deferred);
  handle_set_busy(loop, &stream->handle, false);
  handle_remove(loop, &stream->handle);
  stream->handle.spare = false;
  if (stream->input.capacity > QUICK_SIZE) {
    input_forget_search(&stream->input);
    dispose_memory(loop, stream->input.data, stream->input.capacity);
    stream->input = (Input){0};
  }
  input_free(blocks_of(loop), &stream->input);
  origins_free(&stream->origins);
  return stream->moved ? 0 : stream->transport->close(stream);
}

void stream_drop(Loop *loop, Stream *stream) {
  if (stream->ending < CLOSING && !stream->failed && !loop_forked(loop)) {
    if (stream->transport->prepare_close) stream->transport->prepare_close(stream);
    stream_linger(loop, stream);
  }
  deferred_remove(loop, &stream->deferred);
  stream_release(loop, stream);
}

typedef struct Opening {
  Promise promise;
  Stream *stream; /* its first user value */
} Opening;

/* A stream that is being given a layer has a user, who may have read or written meanwhile. */
static void opening_settled(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  Stream *stream = ((Opening *)promise)->stream;
  stream->opening = NULL;
  if (promise_state(promise) != REJECTED || stream->ending == CLOSED) return;
  if (output_size(&stream->output) > 0)
    stream->write_error = ENEVER_OPENED;
  else
    stream->reached = CLOSED;
  stream_release(loop, stream);
  if (stream->anchor || stream->readers.requests) deferred_add(loop, &stream->deferred);
}

void stream_open(lua_State *L, Loop *loop, Stream *stream) {
  static const Kind kind = {.name = "connect", .traits = UNDER_WAY, .on_settle = opening_settled};
  Opening *opening = promise_new(L, loop, &kind, sizeof *opening, 1);
  opening->stream = stream;
  lua_insert(L, -2);
  lua_setiuservalue(L, -2, 1);
  promise_pin(L, loop, &opening->promise, -1);
  stream->opening = &opening->promise;
  stream_on_io(L, loop, stream, 0);
}

bool stream_describe(Handle *handle, char text[DESCRIPTION_SIZE]) {
  Stream *stream = CONTAINER_OF(handle, Stream, handle);
  char peer[ADDRESS_LABEL_SIZE] = "";
  const Stream *bottom = stream_bottom(stream);
  int fd = bottom->ending == CLOSED ? -1 : bottom->watch.fd;
  if (fd >= 0 && bottom->transport->is_socket) address_label_of(fd, true, peer);
  snprintf(text, DESCRIPTION_SIZE, "descriptor %d%s%s, %zu bytes unread, %zu unsent", fd,
           *peer ? " to " : "", peer, input_size(&stream->input), output_size(&stream->output));
  return stream->readers.wanted || stream->anchor || stream->opening;
}

void stream_abort_handle(lua_State *L, Loop *loop, Handle *handle) {
  Stream *stream = CONTAINER_OF(handle, Stream, handle);
  push_stream(L, stream);
  stream_abort(L, loop, stream);
  lua_pop(L, 1);
}

void stream_abandon(Loop *loop, Handle *handle) {
  Stream *stream = CONTAINER_OF(handle, Stream, handle);
  if (stream->output.chunks) stream_mark_cut_short(loop, stream);
  output_discard(NULL, loop, &stream->output);
  deferred_remove(loop, &stream->deferred);
  stream_release(loop, stream);
}

/* Methods */

static int close_stream(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  Nanos deadline = lua_isnoneornil(L, 2) ? AT_ONCE : loop_deadline(loop, check_duration(L, 2));
  lua_settop(L, 1);
  stream_begin_close(L, loop, stream, deadline, DRAIN_CLOSE);
  return 1;
}

static int close_variable(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  lua_settop(L, 2);
  /* The layer's end would make a message that an error has cut short look whole. */
  if (!lua_isnil(L, 2) && stream_is_stacked(stream) && stream->can_write &&
      stream->ending == STAYS_OPEN)
    stream_abort(L, loop, stream);
  stream_begin_close(L, loop, stream, AT_ONCE, DRAIN_SCOPE);
  lua_replace(L, 1);
  return await_closing(L, loop);
}

static int abort_stream(lua_State *L, Loop *loop) {
  lua_pushinteger(L, (lua_Integer)stream_abort(L, loop, stream_check(L, loop)));
  return 1;
}

/* A dead stream can be in use: by the finaliser of its owner, by C code, or by a stream on top of
 * it. It then stays open until a later collection, or the loop's shutdown. */
static int collect(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  bool was_marked = stream->api_mark;
  stream->api_mark = 0;
  if (stream->anchor || stream->readers.requests || stream->opening ||
      ((stream->uppers || was_marked) && stream->ending != CLOSED)) {
    finalise_again(L);
    return 0;
  }
  stream_drop(loop, stream);
  return 0;
}

static int unref(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  stream->handle.unreferenced = true;
  handle_set_busy(loop, &stream->handle, false);
  wait_queue_unref(L, loop, &stream->readers);
  drains_unref(L, loop, stream);
  lua_settop(L, 1);
  return 1;
}

static const Stream *check_open(lua_State *L, Loop *loop) {
  const Stream *stream = stream_check(L, loop);
  if (stream->ending == CLOSED) {
    stream_push_closed(L, stream, "the stream is closed");
    lua_error(L);
  }
  return stream;
}

static int descriptor(lua_State *L, Loop *loop) {
  const Stream *stream = check_open(L, loop);
  luaL_argcheck(L, !stream_is_stacked(stream), 1, "the stream has no descriptor of its own");
  lua_pushinteger(L, stream->watch.fd);
  return 1;
}

static int push_end(lua_State *L, Loop *loop, bool peer) {
  const Stream *stream = check_open(L, loop);
  return stream->transport->is_socket ? address_push_of(L, stream->watch.fd, peer) : 0;
}

static int address(lua_State *L, Loop *loop) { return push_end(L, loop, false); }
static int peer(lua_State *L, Loop *loop) { return push_end(L, loop, true); }

static const Function methods[] = {{"read", stream_read, MUTATES},
                                   {"read_exactly", stream_read_exactly, MUTATES},
                                   {"read_line", stream_read_line, MUTATES},
                                   {"read_until", stream_read_until, MUTATES},
                                   {"read_all", stream_read_all, MUTATES},
                                   {"lines", stream_lines, READS},
                                   {"write", stream_write, MUTATES},
                                   {"flush", stream_flush, MUTATES},
                                   {"pipe_to", stream_pipe_to, MUTATES},
                                   {"bytes_written", stream_bytes_written, READS},
                                   {"seek", stream_seek, MUTATES},
                                   {"sync", stream_sync, MUTATES},
                                   {"stat", stream_stat, MUTATES},
                                   {"shutdown", stream_shutdown, MUTATES},
                                   {"close", close_stream, MUTATES},
                                   {"abort", abort_stream, MUTATES},
                                   {"unref", unref, MUTATES},
                                   {"address", address, READS},
                                   {"peer", peer, READS},
                                   {"fd", descriptor, READS},

                                   {"__close", close_variable, MUTATES},
                                   {"__gc", collect, COLLECTS},
                                   {0}};

const Class stream_class = {.name = "stream", .methods = methods, .mover = &stream_mover};
