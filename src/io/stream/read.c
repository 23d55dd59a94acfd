#include "io/stream/stream.h"

#include "binding/options.h"
#include "io/stream/large_string.h"
#include "scheduler/core/await.h"
#include "scheduler/diagnostics/error.h"

#include <errno.h>
#include <string.h>

#define LINE_LIMIT ((size_t)16 << 20)
#define WHOLE_LIMIT ((size_t)1 << 30)

/* A reader that needs more than this at one go lets the loop take a turn in between. */
#define MAX_READS_IN_A_ROW 32

typedef struct Reader {
  Request request;
  ReadSpec spec;
  /* For giving back: the stream's position after it, the size of the separator that it dropped, and
   * the stream's `end_delivered` before it. */
  uint64_t end;
  size_t dropped;
  bool end_delivered;
  char separator[];
} Reader;

/* Returns false if there is nothing more for now. */
static bool fill(Loop *loop, Stream *stream) {
  Input *input = &stream->input;
  if (stream->watch_error && stream->drained) stream->read_error = stream->watch_error;
  if (stream->drained || stream->read_error) return stream->read_error != 0;
  Transfer count = input_reserve(loop->blocks, input)
                       ? stream->transport->read(loop, stream, input->data + input->end,
                                                 input->capacity - input->end)
                       : -ENOMEM;
  if (count > 0) input->end += (size_t)count;
  if (input_size(input) == 0) input_free(loop->blocks, input);
  if (count == -EAGAIN) stream->drained = true;
  if (count == 0) stream->at_end = true;
  if (count < 0 && count != -EAGAIN) stream->read_error = (int)-count;
  return count != -EAGAIN;
}

static void push_failure(lua_State *L, Loop *loop, Stream *stream, const ReadSpec *spec,
                         Verdict verdict) {
  if (verdict == CUT_PAST_LIMIT)
    error_push(L, loop, "limit", "%s is longer than the limit of %I bytes",
               spec->way == READ_LINE ? "a line" : "the input", (lua_Integer)spec->size);
  else if (verdict == CUT_SHORT)
    error_push(L, loop, "eof", "the input ended %s, with %I bytes left to read",
               spec->way == READ_UNTIL ? "before the separator" : "too soon",
               (lua_Integer)input_size(&stream->input));
  else
    stream_push_error(L, loop, stream, stream->read_error, "cannot read");
}

static bool deliver(lua_State *L, Loop *loop, Reader *reader, Cut cut) {
  Stream *stream = CONTAINER_OF(reader->request.queue, Stream, readers);
  bool whole = reader->spec.way == READ_ALL;
  unsigned state = FULFILLED;
  uint64_t position = stream->position; /* a finaliser may have bytes given back */
  if (cut.verdict == CUT_FOUND || (cut.verdict == CUT_END && whole && !stream->end_delivered)) {
    push_bytes(L, input_bytes(&stream->input), cut.size);
  } else if (cut.verdict == CUT_END) {
    lua_pushnil(L);
  } else {
    push_failure(L, loop, stream, &reader->spec, cut.verdict);
    state = REJECTED;
  }
  if (!wait_queue_is_first(&reader->request) || !stream->readers.wanted ||
      stream->position != position)
    return true;
  if (state == FULFILLED) {
    input_consume(loop->blocks, &stream->input, cut.consumed);
    reader->end = stream->position += cut.consumed;
    reader->dropped = cut.consumed - cut.size;
    reader->end_delivered = stream->end_delivered;
    if (whole || cut.verdict == CUT_END) {
      stream->end_delivered = true;
      if (stream->transport->is_file) stream->at_end = false;
    }
  }
  return promise_settle(L, loop, &reader->request.promise, 0, state, 1);
}

static bool take(lua_State *L, Loop *loop, Request *request) {
  Reader *reader = (Reader *)request;
  Stream *stream = CONTAINER_OF(request->queue, Stream, readers);
  if (stream->ending >= CLOSING) {
    error_push(L, loop, "closed", "cannot read: the stream is closed");
    wait_queue_reject_all(L, loop, request->queue);
    return true;
  }
  if (stream->tried_reader != request->promise.id) stream->input.searched = 0;
  stream->tried_reader = request->promise.id;
  for (int reads = 0; !stream->opening; reads++) {
    Cut cut = input_cut(&stream->input, &reader->spec, stream->at_end);
    if (cut.verdict != CUT_NEEDS_MORE || stream->read_error) return deliver(L, loop, reader, cut);
    if (reads == MAX_READS_IN_A_ROW && stream_stir_next_turn(loop, stream)) break;
    if (!fill(loop, stream)) break;
  }
  return false;
}

static bool first_was_tried(const Stream *stream) {
  return CONTAINER_OF(stream->readers.requests, Request, link)->promise.id == stream->tried_reader;
}

/* Whether no more can be had, neither bytes nor an end, until the transport says so. */
static bool is_dry(const Stream *stream) {
  return stream->drained && !stream->at_end && !stream->read_error && !stream->watch_error &&
         stream->ending < CLOSING;
}

void stream_serve_readers(lua_State *L, Loop *loop, Stream *stream) {
  if (stream->readers.wanted && !(is_dry(stream) && first_was_tried(stream)))
    wait_queue_serve(L, loop, &stream->readers);
}

/* When the first reader steps out of line, the next may be content with what is there. */
static void changed(Loop *loop, WaitQueue *queue) {
  Stream *stream = CONTAINER_OF(queue, Stream, readers);
  if (queue->wanted && !first_was_tried(stream) && stream->ending != CLOSED)
    deferred_add(loop, &stream->deferred);
  if (queue->wanted) input_shrink(loop->blocks, &stream->input);
  stream_watch(loop, stream);
}

/* Once later bytes have been read, these would come out of order. */
static bool keeps(const Request *request) {
  const Stream *stream = CONTAINER_OF(request->queue, Stream, readers);
  return stream->ending >= CLOSING || stream->position != ((const Reader *)request)->end;
}

static void put_back(lua_State *L, Loop *loop, WaitQueue *queue) {
  Stream *stream = CONTAINER_OF(queue, Stream, readers);
  const Reader *reader = lua_touserdata(L, -3);
  size_t size = 0;
  const char *bytes = lua_tolstring(L, -1, &size);
  char *room = input_restore(loop->blocks, &stream->input, size + reader->dropped);
  if (room) {
    bool is_line = reader->spec.way == READ_LINE;
    memcpy(room, bytes, size);
    memcpy(room + size, is_line ? &"\r\n"[2 - reader->dropped] : reader->separator,
           reader->dropped);
  } else if (size + reader->dropped > 0) {
    stream->read_error = ENOMEM;
  }
  stream->position -= size + reader->dropped;
  stream->end_delivered = reader->end_delivered;
  stream->tried_reader = 0;
  lua_pop(L, 1);
}

const WaitQueueKind stream_reader_rule = {
    .source = "stream", .take = take, .changed = changed, .put_back = put_back, .keeps = keeps};

/* The usual wait is that of a lone reader on an empty buffer, and there is nothing to try. */
static void wanted(lua_State *L, Loop *loop, Promise *promise) {
  Reader *reader = (Reader *)promise;
  Stream *stream = CONTAINER_OF(reader->request.queue, Stream, readers);
  if (!wait_queue_is_first(&reader->request) || !is_dry(stream) || input_size(&stream->input) > 0 ||
      reader->spec.size == 0) {
    request_wanted(L, loop, promise);
    return;
  }
  request_want(&reader->request);
  stream->tried_reader = promise->id;
  stream_watch(loop, stream);
}

/* Bytes may have come since the last turn. */
static void asked(lua_State *L, Loop *loop, Promise *promise) {
  CONTAINER_OF(((Request *)promise)->queue, Stream, readers)->drained = false;
  request_wanted(L, loop, promise);
}

static const Kind reader_kind = {.name = "read",
                                 .flags = PASSIVE | TAKES | EXTERNAL,
                                 .on_wait = wanted,
                                 .on_poll = asked,
                                 .on_abandon = request_deserted,
                                 .on_settle = request_settled,
                                 .describe = request_describe};

static Stream *check_readable(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  luaL_argcheck(L, stream->can_read, 1, "the stream is only for writing");
  return stream;
}

static size_t opt_size(lua_State *L, int argument, lua_Integer least, size_t fallback) {
  if (lua_isnoneornil(L, argument)) return fallback;
  lua_Integer size = check_in_range(L, argument, "the number of bytes", least, LUA_MAXINTEGER);
  return (uint64_t)size > SIZE_MAX ? SIZE_MAX : (size_t)size;
}

static Promise *push_reader(lua_State *L, Loop *loop, Stream *stream, ReadSpec spec) {
  Reader *reader =
      request_new(L, loop, &reader_kind, sizeof *reader + spec.separator_size, &stream->readers);
  if (spec.separator) memcpy(reader->separator, spec.separator, spec.separator_size);
  reader->spec = spec;
  reader->spec.separator = reader->separator;
  return &reader->request.promise;
}

static int new_reader(lua_State *L, ReadWay way, lua_Integer least, size_t fallback) {
  Loop *loop = loop_enter(L);
  Stream *stream = check_readable(L, loop);
  push_reader(L, loop, stream, (ReadSpec){.way = way, .size = opt_size(L, 2, least, fallback)});
  return 1;
}

int stream_read(lua_State *L) { return new_reader(L, READ_SOME, 1, SIZE_MAX); }
int stream_read_line(lua_State *L) { return new_reader(L, READ_LINE, 0, LINE_LIMIT); }
int stream_read_all(lua_State *L) { return new_reader(L, READ_ALL, 0, WHOLE_LIMIT); }

int stream_read_exactly(lua_State *L) {
  luaL_checktype(L, 2, LUA_TNUMBER);
  return new_reader(L, READ_EXACTLY, 0, 0);
}

int stream_read_until(lua_State *L) {
  Loop *loop = loop_enter(L);
  Stream *stream = check_readable(L, loop);
  ReadSpec spec = {.way = READ_UNTIL, .size = opt_size(L, 3, 0, LINE_LIMIT)};
  luaL_checktype(L, 2, LUA_TSTRING);
  spec.separator = lua_tolstring(L, 2, &spec.separator_size);
  luaL_argcheck(L, spec.separator_size > 0, 2, "the separator is empty");
  push_reader(L, loop, stream, spec);
  return 1;
}

/* The iterator. Its upvalues are the loop, its Lines and the stream. */

/* This many lines from the buffer count as one await that is ready. */
#define LINES_PER_AWAIT 8

typedef struct Lines {
  Loop *loop;
  Stream *stream;
  size_t limit;
  unsigned buffered; /* how many lines have needed no promise */
} Lines;

/* Whether an await that is ready would simply return here. */
static bool may_skip_await(lua_State *L, Loop *loop) {
  if (loop->current && (!await_suspends(L, loop) || task_doomed(loop->current))) return false;
  return loop->budget > 1;
}

/* A line that is in the buffer needs no promise. Lua copies a string before it runs any finaliser,
 * so the line can be consumed first, as long as its memory stays. */
static bool push_buffered_line(lua_State *L, Loop *loop, Lines *lines) {
  Stream *stream = lines->stream;
  Input *input = &stream->input;
  if (input_size(input) == 0 || stream->readers.requests || stream->ending >= CLOSING ||
      !may_skip_await(L, loop))
    return false;
  input->searched = stream->tried_reader = 0;
  Cut cut = input_whole_line(input, lines->limit);
  if (cut.verdict != CUT_FOUND) return false;
  const char *line = input->data + input->start;
  input->start += cut.consumed;
  stream->position += cut.consumed;
  loop->budget -= lines->buffered++ % LINES_PER_AWAIT == 0;
  lua_pushlstring(L, line, cut.size);
  if (input_size(input) == 0) input_free(loop->blocks, input);
  return true;
}

static int next_line(lua_State *L) {
  Lines *lines = lua_touserdata(L, lua_upvalueindex(2));
  Loop *loop = lines->loop;
  loop_admit(L, loop);
  if (push_buffered_line(L, loop, lines)) return 1;
  lua_settop(L, 0);
  lua_pushvalue(L, lua_upvalueindex(3));
  Promise *promise =
      push_reader(L, loop, lines->stream, (ReadSpec){.way = READ_LINE, .size = lines->limit});
  lua_replace(L, 1);
  return await_promise(L, loop, promise);
}

int stream_lines(lua_State *L) {
  Loop *loop = loop_enter(L);
  Lines lines = {.loop = loop, .stream = check_readable(L, loop)};
  lines.limit = opt_size(L, 2, 0, LINE_LIMIT);
  lua_pushvalue(L, lua_upvalueindex(1));
  *(Lines *)lua_newuserdatauv(L, sizeof lines, 0) = lines;
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, next_line, 3);
  return 1;
}
