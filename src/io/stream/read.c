#include "io/stream/stream.h"

#include <errno.h>
#include <string.h>

#define LINE_LIMIT ((size_t)16 << 20)
#define WHOLE_LIMIT ((size_t)1 << 30)

/* A reader that needs more than this at one go lets the loop take a turn in between. */
#define MAX_READS_IN_A_ROW 32

/* What evloop.h's `feed` adds to a wait. Two user values keep the channel and the state alive. */
typedef struct Feed {
  WaitQueue *receivers; /* NULL for a plain wait */
  evloop_Parser parse;
  void *state;
} Feed;

enum { FEED_CHANNEL = 1, READER_STREAM, FEED_STATE };

typedef struct Reader {
  Request request;
  ReadSpec spec;
  /* For giving back: where its bytes came from, unless that is in `split_reads`; the size of the
   * separator that it dropped; and the stream's `end_delivered` before it. */
  union {
    struct {
      Span span;
      size_t dropped;
    };
    Feed feed; /* for READ_NOTHING, which has nothing to give back */
  };
  size_t spans;
  bool end_delivered;
  char separator[];
} Reader;

/* From a reader to its spans, if it has several. */
static const RegistryKey split_reads = {"k"};

Transfer stream_read_into(Stream *stream, char *buffer, size_t size) {
  Transfer count = stream->transport->read(stream, buffer, size);
  if (count == -EAGAIN) stream->read_blocked = true;
  if (count == 0) stream->at_end = true;
  if (count < 0 && count != -EAGAIN) stream->read_error = (int)-count;
  if (UNLIKELY(stream->uppers) && count != -EAGAIN) stacked_wake_readers(stream->loop, stream);
  return count;
}

FLATTEN bool stream_fill(Loop *loop, Stream *stream) {
  Input *input = &stream->input;
  if (stream->watch.error && stream->read_blocked) stream->read_error = stream->watch.error;
  if (stream->read_blocked || stream->read_error) return stream->read_error != 0;
  if (!input_reserve(blocks_of(loop), input)) {
    stream->read_error = ENOMEM;
    return true;
  }
  Transfer count = stream_read_into(stream, input->data + input->end, input->capacity - input->end);
  if (count > 0) input->end += (size_t)count;
  if (input_size(input) == 0) input_free(blocks_of(loop), input);
  return count != -EAGAIN;
}

static void push_failure(lua_State *L, Stream *stream, const ReadSpec *spec, Verdict verdict) {
  if (verdict == CUT_PAST_LIMIT)
    error_push(L, "limit", "%s is longer than the limit of %I bytes",
               spec->mode == READ_LINE ? "a line" : "the input", (lua_Integer)spec->size);
  else if (verdict == CUT_SHORT)
    error_push(L, "eof", "the input ended %s, with %I bytes left to read",
               spec->mode == READ_UNTIL ? "before the separator" : "too soon",
               (lua_Integer)input_size(&stream->input));
  else
    stream_push_error(L, stream, stream->read_error, "cannot read");
  error_set_path(L, stream->path);
  if (verdict == CUT_SHORT || stream->blames_peer) stream_note_departure(L, stream);
}

/* The reader is under its result. */
static void consume(lua_State *L, Loop *loop, Stream *stream, Reader *reader, size_t size) {
  Span *span = &reader->span;
  reader->spans = size ? origins_count(&stream->origins, size) : 0;
  if (UNLIKELY(reader->spans > 1)) {
    lua_pushvalue(L, -2);
    span = lua_newuserdatauv(L, reader->spans * sizeof *span, 0);
    registry_store(L, &split_reads);
  }
  for (size_t left = size; left > 0; left -= span++->size)
    *span = origins_take(&stream->origins, left);
  input_consume(blocks_of(loop), &stream->input, size);
}

void stream_skip(Loop *loop, Stream *stream, size_t size) {
  if (size > input_size(&stream->input)) size = input_size(&stream->input);
  for (size_t left = size; left > 0;) left -= origins_take(&stream->origins, left).size;
  input_consume(blocks_of(loop), &stream->input, size);
}

void stream_deliver_end(Stream *stream) {
  stream->end_delivered = true;
  if (stream->transport->is_file || stream->transport->is_terminal) stream->at_end = false;
}

static bool deliver(lua_State *L, Loop *loop, Reader *reader, Cut cut) {
  Stream *stream = CONTAINER_OF(reader->request.queue, Stream, readers);
  if (reader->spec.mode == READ_NOTHING && cut.verdict != CUT_NEEDS_MORE) {
    reader->spans = 0;
    reader->feed.receivers = NULL; /* the outcome takes the channel's place */
    lua_pushboolean(L, cut.verdict == CUT_FOUND);
    return promise_fulfil(L, loop, &reader->request.promise, 1);
  }
  bool whole = reader->spec.mode == READ_ALL;
  PromiseState state = FULFILLED;
  if (cut.verdict == CUT_FOUND || (cut.verdict == CUT_END && whole && !stream->end_delivered)) {
    lua_pushlstring(L, input_bytes(&stream->input), cut.size);
  } else if (cut.verdict == CUT_END) {
    lua_pushnil(L);
  } else {
    push_failure(L, stream, &reader->spec, cut.verdict);
    state = REJECTED;
  }
  if (state == FULFILLED) {
    consume(L, loop, stream, reader, cut.consumed);
    reader->dropped = cut.consumed - cut.size;
    reader->end_delivered = stream->end_delivered;
    if (whole || cut.verdict == CUT_END) stream_deliver_end(stream);
  }
  return promise_settle(L, loop, &reader->request.promise, state, 1);
}

void stream_reject_readers(lua_State *L, Loop *loop, Stream *stream) {
  for (Request *first; (first = wait_queue_first(&stream->readers));) {
    if (promise_kind(&first->promise) == &piping_kind) {
      piping_reject_closed(L, loop, first);
    } else {
      lua_pushvalue(L, -1);
      promise_reject_quietly(L, loop, &first->promise);
    }
  }
  lua_pop(L, 1);
}

static void reject_readers(lua_State *L, Loop *loop, Stream *stream) {
  stream_push_closed(L, stream, "cannot read: the stream is closed");
  stream_reject_readers(L, loop, stream);
}

/* Whether no more can be had, neither bytes nor an end, until the transport says so. */
static bool must_wait(const Stream *stream) {
  return stream->read_blocked && !stream->at_end && !stream->read_error && !stream->watch.error &&
         stream->ending < CLOSING;
}

/* Returns whether a message has gone from the buffer to a receiver. */
static bool feed_receiver(lua_State *L, Loop *loop, Stream *stream, Reader *reader) {
  const Feed *feed = &reader->feed;
  evloop_Bytes input = {input_bytes(&stream->input), input_size(&stream->input)};
  if (!feed->receivers || !input.size || !wait_queue_is_starved(loop, feed->receivers))
    return false;
  size_t size = 0;
  int count = feed->parse(L, feed->state, input, &size);
  if (count == 0) return false;
  stream_skip(loop, stream, size);
  reader->spec.size = 1;
  wait_queue_hand_over(L, loop, feed->receivers, count);
  return true;
}

static bool take(lua_State *L, Loop *loop, Request *request) {
  Reader *reader = (Reader *)request;
  Stream *stream = CONTAINER_OF(request->queue, Stream, readers);
  if (stream->ending >= CLOSING) {
    reject_readers(L, loop, stream);
    return true;
  }
  if (UNLIKELY(promise_kind(&request->promise) == &piping_kind))
    return piping_serve(L, loop, request);
  stream->tried_reader = promise_id(&request->promise);
  for (int reads = 0; !stream->opening; reads++) {
    Cut cut = input_cut(&stream->input, &reader->spec, stream->at_end);
    if (reader->spec.mode == READ_NOTHING && cut.verdict == CUT_FOUND &&
        feed_receiver(L, loop, stream, reader))
      return wait_queue_first(&stream->readers) != request || input_size(&stream->input) > 0 ||
             !must_wait(stream);
    if (cut.verdict != CUT_NEEDS_MORE || stream->read_error) return deliver(L, loop, reader, cut);
    if (reads == MAX_READS_IN_A_ROW && stream_retry_next_turn(loop, stream)) break;
    if (!stream_fill(loop, stream)) break;
  }
  return false;
}

static bool first_was_tried(const Stream *stream) {
  return promise_id(&wait_queue_first(&stream->readers)->promise) == stream->tried_reader;
}

void stream_serve_readers(lua_State *L, Loop *loop, Stream *stream) {
  if (stream->readers.wanted && !(must_wait(stream) && first_was_tried(stream)))
    wait_queue_serve(L, loop, &stream->readers);
  else if (UNLIKELY(stream->ending == CLOSED) && stream->readers.requests)
    reject_readers(L, loop, stream);
}

static void on_demand(Loop *loop, WaitQueue *queue) {
  Stream *stream = CONTAINER_OF(queue, Stream, readers);
  if (queue->wanted) input_shrink(blocks_of(loop), &stream->input);
  stream_watch(loop, stream);
}

static bool put_back(Loop *loop, Stream *stream, Span span, const char *bytes) {
  size_t offset;
  char *room = input_restore(blocks_of(loop), &stream->input, span.size);
  if (!room) return false;
  if (!origins_return(&stream->origins, span, &offset)) {
    input_consume(blocks_of(loop), &stream->input, span.size);
    return false;
  }
  memmove(room, room + span.size, offset);
  memcpy(room + offset, bytes, span.size);
  return true;
}

void stream_unread(Loop *loop, Stream *stream, Span span, const char *bytes) {
  if (stream->ending < CLOSING && !put_back(loop, stream, span, bytes)) stream->read_error = ENOMEM;
  stacked_wake_readers(loop, stream);
}

static void give_back(lua_State *L, Loop *loop, Request *request) {
  Stream *stream = CONTAINER_OF(request->queue, Stream, readers);
  const Reader *reader = (Reader *)request;
  if (reader->spec.mode != READ_NOTHING) stream->end_delivered = reader->end_delivered;
  stream->tried_reader = 0;
  if (!reader->spans || (stream->ending >= CLOSING && !stream->moved)) return;
  bool is_line = reader->spec.mode == READ_LINE;
  lua_pushlstring(L, is_line ? &"\r\n"[2 - reader->dropped] : reader->separator, reader->dropped);
  lua_concat(L, 2);
  size_t end;
  const char *bytes = lua_tolstring(L, -1, &end);
  registry_lookup_at(L, -2, &split_reads);
  const Span *spans = reader->spans > 1 ? lua_touserdata(L, -1) : &reader->span;
  if (spans[0].start < stream->dropped_at) return;
  if (stream->moved || spans[0].start < stream->layered_at) {
    error_push(L, "closed", "%I bytes that were read before the stream %s cannot be given back",
               (lua_Integer)end, stream->moved ? "moved" : "got a layer");
    lua_pushliteral(L, "");
    failure_report(L, loop);
    return;
  }
  for (size_t i = reader->spans; i-- > 0;)
    stream_unread(loop, stream, spans[i], bytes + (end -= spans[i].size));
}

const WaitQueueKind stream_reader_queue = {.source = "stream",
                                           .ordered = true,
                                           .serve = take,
                                           .on_demand = on_demand,
                                           .give_back = give_back};

/* The usual wait is that of a lone reader on an empty buffer, and there is nothing to try. */
static void on_wait(lua_State *L, Loop *loop, Promise *promise) {
  Reader *reader = (Reader *)promise;
  Stream *stream = CONTAINER_OF(reader->request.queue, Stream, readers);
  if (wait_queue_first(&stream->readers) != &reader->request || !must_wait(stream) ||
      input_size(&stream->input) > 0 || reader->spec.size == 0) {
    request_on_wait(L, loop, promise);
    return;
  }
  request_want(&reader->request);
  stream->tried_reader = promise_id(promise);
  stream_watch(loop, stream);
}

/* Bytes may have come since the last turn. */
static void on_poll(lua_State *L, Loop *loop, Promise *promise) {
  Stream *stream = CONTAINER_OF(((Request *)promise)->queue, Stream, readers);
  for (; stream_is_stacked(stream); stream = stacked_lower(stream)) stream->read_blocked = false;
  stream->read_blocked = false;
  stacked_wake_readers(loop, stream);
  request_on_poll(L, loop, promise);
}

static const Kind reader_kind = {.name = "read",
                                 .traits = PASSIVE | TAKES | EXTERNAL,
                                 .on_wait = on_wait,
                                 .on_poll = on_poll,
                                 .on_abandon = request_on_leave,
                                 .on_settle = request_on_leave,
                                 REQUEST_CALLBACKS};

Stream *stream_check_readable(lua_State *L, Loop *loop) {
  Stream *stream = stream_check(L, loop);
  luaL_argcheck(L, stream->can_read, 1, "the stream is only for writing");
  return stream;
}

static size_t opt_size(lua_State *L, int argument, lua_Integer least, size_t fallback) {
  if (lua_isnoneornil(L, argument)) return fallback;
  lua_Integer size = check_in_range(L, argument, "the number of bytes", least, LUA_MAXINTEGER);
  return (uint64_t)size > SIZE_MAX ? SIZE_MAX : (size_t)size;
}

static Promise *push_reader(lua_State *L, Loop *loop, Stream *stream, int index, ReadSpec spec) {
  Reader *reader = request_new_at(L, loop, &reader_kind, sizeof *reader + spec.separator_size,
                                  &stream->readers, index, READER_STREAM);
  if (spec.separator) memcpy(reader->separator, spec.separator, spec.separator_size);
  reader->spec = spec;
  reader->spec.separator = reader->separator;
  return &reader->request.promise;
}

static void push_wait(lua_State *L, Loop *loop, Stream *stream, int index, size_t size, Feed feed) {
  Reader *reader = request_new_at(L, loop, &reader_kind, sizeof *reader, &stream->readers, index,
                                  feed.receivers ? FEED_STATE : READER_STREAM);
  reader->spec = (ReadSpec){.mode = READ_NOTHING, .size = size};
  reader->feed = feed;
}

void stream_push_wait(lua_State *L, Loop *loop, Stream *stream, int index, size_t size) {
  push_wait(L, loop, stream, index, size, (Feed){0});
}

void stream_push_feed(lua_State *L, Loop *loop, Stream *stream, int index, size_t size, int channel,
                      evloop_Parser parse, int state) {
  push_wait(L, loop, stream, index, size,
            (Feed){lua_touserdata(L, channel), parse, lua_touserdata(L, state)});
  user_value_copy(L, -1, FEED_CHANNEL, channel);
  user_value_copy(L, -1, FEED_STATE, state);
}

static int new_reader(lua_State *L, Loop *loop, ReadMode mode, lua_Integer least, size_t fallback) {
  Stream *stream = stream_check_readable(L, loop);
  push_reader(L, loop, stream, 1,
              (ReadSpec){.mode = mode, .size = opt_size(L, 2, least, fallback)});
  return 1;
}

int stream_read(lua_State *L, Loop *loop) { return new_reader(L, loop, READ_SOME, 1, SIZE_MAX); }
int stream_read_line(lua_State *L, Loop *loop) {
  return new_reader(L, loop, READ_LINE, 0, LINE_LIMIT);
}
int stream_read_all(lua_State *L, Loop *loop) {
  return new_reader(L, loop, READ_ALL, 0, WHOLE_LIMIT);
}

int stream_read_exactly(lua_State *L, Loop *loop) {
  luaL_checktype(L, 2, LUA_TNUMBER);
  return new_reader(L, loop, READ_EXACTLY, 0, 0);
}

int stream_read_until(lua_State *L, Loop *loop) {
  Stream *stream = stream_check_readable(L, loop);
  ReadSpec spec = {.mode = READ_UNTIL, .size = opt_size(L, 3, 0, LINE_LIMIT)};
  luaL_checktype(L, 2, LUA_TSTRING);
  spec.separator = lua_tolstring(L, 2, &spec.separator_size);
  luaL_argcheck(L, spec.separator_size > 0, 2, "the separator is empty");
  push_reader(L, loop, stream, 1, spec);
  return 1;
}

/* The iterator. Its upvalues are its entry, its Lines and the stream. */

/* This many lines from the buffer count as one await that is ready. */
#define LINES_PER_AWAIT 16

typedef struct Lines {
  Stream *stream;
  size_t limit;
  unsigned buffered; /* how many lines have needed no promise */
} Lines;

/* A line that is in the buffer needs no promise. */
static bool push_buffered_line(lua_State *L, Loop *loop, Lines *lines) {
  Stream *stream = lines->stream;
  Input *input = &stream->input;
  if (input_size(input) == 0 || stream->readers.requests || stream->origins.count ||
      stream->ending >= CLOSING || !await_can_skip(L, loop))
    return false;
  Cut cut = input_whole_line(input, lines->limit);
  if (cut.verdict != CUT_FOUND) return false;
  lua_pushlstring(L, input->data + input->start, cut.size);
  input->start += cut.consumed;
  input->searched = stream->tried_reader = 0;
  stream->origins.position += cut.consumed;
  if (lines->buffered++ % LINES_PER_AWAIT == 0) await_spend(loop, 1);
  if (input_is_oversized(input)) input_fit(blocks_of(loop), input);
  return true;
}

static int next_line(lua_State *L, Loop *loop) {
  Lines *lines = lua_touserdata(L, lua_upvalueindex(2));
  if (push_buffered_line(L, loop, lines)) return 1;
  loop_refuse_finaliser(L, loop, "await");
  lua_settop(L, 0);
  lua_pushvalue(L, lua_upvalueindex(3));
  Promise *promise =
      push_reader(L, loop, lines->stream, 1, (ReadSpec){.mode = READ_LINE, .size = lines->limit});
  lua_replace(L, 1);
  return await_promise(L, loop, promise);
}

int stream_lines(lua_State *L, Loop *loop) {
  Lines lines = {.stream = stream_check_readable(L, loop)};
  lines.limit = opt_size(L, 2, 0, LINE_LIMIT);
  *(Lines *)lua_newuserdatauv(L, sizeof lines, 0) = lines;
  lua_pushvalue(L, 1);
  loop_push_function(L, loop, next_line, READS, 2);
  return 1;
}
