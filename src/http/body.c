/* A message's body as a stream of its own: a layer over the connection that takes off, or puts on,
 * its framing. Also the two calls with which Lua code waits for a head. */
#include "binding.h"
#include "chunk.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

/* A reader lets the loop take a turn after this much work. A byte of output counts as one, and a
 * byte that has to be decoded as DECODING_COST. */
enum { WORK_PER_TURN = 2 << 20, DECODING_COST = 16 };

/* The most that one step moves, and the most pieces that it sends. */
enum { MAX_STEP = 128 << 10, MAX_PIECES = 16 };

/* Compressed data that gives nothing would never reach the limit on a body's size. It may be this
 * many times as long as its output, and this much more. */
enum { GZIP_MAX_RATIO = 64, GZIP_MAX_OVERHEAD = 1 << 20 };

typedef enum Framing { CHUNKED, UNTIL_CLOSE, COUNTED } Framing;

/* It is a userdata that lasts as long as the body's stream, so it outlives the layer. */
typedef struct Progress {
  uint64_t bytes; /* taken from the connection, or given to it */
  bool ended, failed;
} Progress;

/* Its address is the registry's key of a weak table from a body's stream to its Progress. */
static const char progress_key;

typedef struct Body {
  evloop_Layer layer;
  const evloop_StreamApi *streams;
  Progress *progress;
  Framing framing;
  uint64_t length;    /* if it is counted */
  ChunkDecoder chunk; /* `remaining` serves every framing */
  const char *code;
  char message[96];

  /* Only for reading. */
  uint64_t max, decoded, compressed;
  size_t work;
  z_stream *gzip;
  bool in_member;
} Body;

static size_t least(size_t size, uint64_t limit) { return limit < size ? (size_t)limit : size; }

#define FAIL(body, error_code, ...)                                                                \
  (snprintf((body)->message, sizeof(body)->message, __VA_ARGS__), (body)->code = (error_code),     \
   -EVLOOP_ELAYER)

static const char *explain(evloop_Layer *layer, const char **code) {
  const Body *body = (Body *)layer;
  *code = body->code;
  return body->message;
}

static void release(evloop_Layer *layer) {
  Body *body = (Body *)layer;
  if (body->gzip) inflateEnd(body->gzip);
  free(body->gzip);
  free(body);
}

static void count_data(Body *body, size_t size) {
  body->progress->bytes += size;
  body->chunk.remaining -= size;
  if (body->framing == COUNTED && body->chunk.remaining == 0) body->progress->ended = true;
}

/* Reading */

static evloop_Transfer fail_past_limit(Body *body) {
  return FAIL(body, "limit", "the body is longer than the limit of %" PRIu64 " bytes", body->max);
}

static evloop_Transfer end_input(Body *body) {
  if (body->framing == CHUNKED) return FAIL(body, "eof", "the body ended before its last chunk");
  if (body->framing == COUNTED)
    return FAIL(body, "eof", "the body ended after %" PRIu64 " of %" PRIu64 " bytes",
                body->progress->bytes, body->length);
  body->progress->ended = true;
  return 0;
}

/* Takes any framing that comes next. Gives 1 if data follows, and otherwise as a read does. */
static evloop_Transfer pass_framing(Body *body) {
  while (!body->progress->ended && body->chunk.remaining == 0) {
    if (body->chunk.error) return FAIL(body, "protocol", "the body has %s", body->chunk.error);
    evloop_Bytes input;
    evloop_Transfer result = body->streams->look(&body->layer, 1, &input);
    if (result <= 0) return result < 0 ? result : end_input(body);
    size_t used;
    body->progress->ended = chunk_decode(&body->chunk, input.data, input.size, &used) == CHUNK_DONE;
    body->streams->skip(&body->layer, used);
    body->progress->bytes += used;
    body->work += used * DECODING_COST;
  }
  return !body->progress->ended;
}

static evloop_Transfer receive_data(Body *body, char *buffer, size_t size) {
  evloop_Transfer count =
      body->streams->receive(&body->layer, buffer, least(size, body->chunk.remaining));
  if (count > 0) count_data(body, (size_t)count);
  return count == 0 ? end_input(body) : count;
}

/* Gives the data that comes next, and does not take it. */
static evloop_Transfer look_at_data(Body *body, evloop_Bytes *data) {
  evloop_Transfer result = pass_framing(body);
  if (result <= 0) return result;
  result = body->streams->look(&body->layer, 1, data);
  if (result <= 0) return result < 0 ? result : end_input(body);
  data->size = least(data->size, body->chunk.remaining);
  return (evloop_Transfer)data->size;
}

/* Framing is passed even when the buffer is full, so that an end which has come with the data is
 * known with it. A failure after some data comes again in the next call. */
static evloop_Transfer read_plain(Body *body, char *buffer, size_t size) {
  if (body->length > body->max) return fail_past_limit(body);
  size_t filled = 0;
  evloop_Transfer result;
  while ((result = pass_framing(body)) > 0 && filled < size) {
    if (filled > 0 && body->work >= WORK_PER_TURN) break;
    result = receive_data(body, buffer + filled, size - filled);
    if (result <= 0) break;
    filled += (size_t)result;
  }
  return filled > 0 ? (evloop_Transfer)filled : result;
}

/* Returns 0 or an error. The data may be empty, for zlib to give the output that it holds. */
static evloop_Transfer inflate_some(Body *body, evloop_Bytes data) {
  z_stream *gzip = body->gzip;
  size_t size = least(data.size, WORK_PER_TURN / DECODING_COST);
  gzip->next_in = (const Bytef *)data.data;
  gzip->avail_in = (uInt)size;
  int status = inflate(gzip, Z_NO_FLUSH);
  size_t used = size - gzip->avail_in;
  body->streams->skip(&body->layer, used);
  count_data(body, used);
  body->compressed += used;
  body->work += used * DECODING_COST;
  body->in_member = status != Z_STREAM_END;
  if (status == Z_STREAM_END) status = inflateReset(gzip);
  if (status == Z_MEM_ERROR) return -ENOMEM;
  if (status != Z_OK && status != Z_BUF_ERROR)
    return FAIL(body, "protocol", "the body is not valid gzip: %s", gzip->msg);
  if (body->compressed > body->decoded * GZIP_MAX_RATIO + GZIP_MAX_OVERHEAD)
    return FAIL(body, "protocol", "the body's gzip holds next to no data");
  return 0;
}

static evloop_Transfer read_gzip(Body *body, char *buffer, size_t size) {
  z_stream *gzip = body->gzip;
  gzip->next_out = (Bytef *)buffer;
  gzip->avail_out = (uInt)size;
  while (body->work < WORK_PER_TURN) {
    evloop_Bytes data;
    evloop_Transfer input = look_at_data(body, &data);
    if (input <= 0 && !body->in_member) return input;
    evloop_Transfer error = inflate_some(body, input > 0 ? data : (evloop_Bytes){"", 0});
    if (error) return error;
    size_t filled = size - gzip->avail_out;
    if (filled > 0) return (evloop_Transfer)filled;
    if (input < 0) return input;
    if (input == 0 && body->in_member) return FAIL(body, "eof", "the body's gzip is cut short");
  }
  body->work = 0;
  return -EAGAIN;
}

static evloop_Transfer read_step(Body *body, char *buffer, size_t size) {
  if (body->work >= WORK_PER_TURN) {
    body->work = 0;
    return -EAGAIN;
  }
  size = least(least(size, MAX_STEP), body->max - body->decoded + 1);
  evloop_Transfer count = (body->gzip ? read_gzip : read_plain)(body, buffer, size);
  if (count <= 0) return count;
  body->decoded += (size_t)count;
  body->work += (size_t)count;
  return body->decoded > body->max ? fail_past_limit(body) : count;
}

static evloop_Transfer read_body(evloop_Layer *layer, char *buffer, size_t size) {
  Body *body = (Body *)layer;
  evloop_Transfer count = read_step(body, buffer, size);
  if (count < 0 && count != -EAGAIN) body->progress->failed = true;
  return count;
}

/* Writing */

static evloop_Transfer write_body(evloop_Layer *layer, const evloop_Bytes *pieces, int count) {
  Body *body = (Body *)layer;
  uint64_t offered = 0;
  for (int i = 0; i < count; i++) offered += pieces[i].size;
  if (body->framing == COUNTED && offered > body->chunk.remaining)
    return FAIL(body, "protocol", "the body is longer than its length of %" PRIu64 " bytes",
                body->length);
  evloop_Bytes framed[MAX_PIECES + 2];
  size_t size = 0;
  int taken = 0;
  for (; taken < count && taken < MAX_PIECES && size < MAX_STEP; taken++) {
    framed[taken + 1] = pieces[taken];
    size += framed[taken + 1].size = least(pieces[taken].size, MAX_STEP - size);
  }
  evloop_Transfer sent;
  if (body->framing == CHUNKED) {
    char line[CHUNK_MAX_LINE];
    framed[0] = (evloop_Bytes){line, chunk_write_line(line, size)};
    framed[taken + 1] = (evloop_Bytes){"\r\n", 2};
    sent = body->streams->send(layer, framed, taken + 2);
  } else {
    sent = body->streams->send(layer, framed + 1, taken);
  }
  if (sent < 0) return sent;
  count_data(body, size);
  return (evloop_Transfer)size;
}

static int end_body(evloop_Layer *layer, int closing) {
  (void)closing;
  Body *body = (Body *)layer;
  evloop_Transfer result = 0;
  if (body->framing == CHUNKED)
    result = body->streams->send(layer, &(evloop_Bytes){"0\r\n\r\n", 5}, 1);
  else if (body->framing == COUNTED && body->chunk.remaining > 0)
    result = FAIL(body, "protocol", "the body has only %" PRIu64 " of its %" PRIu64 " bytes",
                  body->progress->bytes, body->length);
  if (result < 0) return (int)-result;
  body->progress->ended = true;
  return 0;
}

/* Lua's side */

static const evloop_LayerKind reader = {.read = read_body, .explain = explain, .release = release};
static const evloop_LayerKind writer = {
    .write = write_body, .end = end_body, .explain = explain, .release = release};

static uint64_t check_count(lua_State *L, int argument) {
  lua_Integer count = luaL_checkinteger(L, argument);
  luaL_argcheck(L, count >= 0, argument, "the number of bytes is negative");
  return (uint64_t)count;
}

/* Reads the length at index 2. */
static Body check_framing(lua_State *L, const evloop_LayerKind *kind) {
  static const char *const names[] = {[CHUNKED] = "chunked", [UNTIL_CLOSE] = "close", NULL};
  Body body = {.layer.kind = kind, .streams = streams_of(L), .framing = COUNTED};
  if (lua_type(L, 2) == LUA_TSTRING)
    body.framing = (Framing)luaL_checkoption(L, 2, NULL, names);
  else
    body.length = check_count(L, 2);
  body.chunk.remaining = body.framing == UNTIL_CLOSE ? UINT64_MAX : body.length;
  return body;
}

/* [-0, +1, m] */
static void push_progress_table(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &progress_key) != LUA_TNIL) return;
  lua_pop(L, 1);
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  lua_pushliteral(L, "k");
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &progress_key);
}

static bool start_gzip(Body *body) {
  body->gzip = calloc(1, sizeof *body->gzip);
  return body->gzip && inflateInit2(body->gzip, 16 + MAX_WBITS) == Z_OK; /* 16 selects gzip */
}

/* Pushes a stream on the one at index 1, with a copy of `model` for its layer. */
static int push_body(lua_State *L, const Body *model, bool gzip) {
  push_progress_table(L);
  Progress *progress = lua_newuserdatauv(L, sizeof *progress, 0);
  *progress = (Progress){.ended = model->framing == COUNTED && model->length == 0};
  Body *body = malloc(sizeof *body);
  if (!body) return luaL_error(L, "not enough memory");
  *body = *model;
  body->progress = progress;
  if (gzip && !start_gzip(body)) {
    release(&body->layer);
    return luaL_error(L, "not enough memory");
  }
  model->streams->open_layer(L, 1, &body->layer,
                             model->layer.kind == &reader ? EVLOOP_READABLE : EVLOOP_WRITABLE);
  lua_pushvalue(L, -1);
  lua_pushvalue(L, -3); /* the table, the progress, the stream twice, the progress */
  lua_rawset(L, -5);
  return 1;
}

/* Takes a stream; a length, "chunked" or "close"; the most decoded bytes or nil; whether the body
 * is gzip; and whether chunk sizes may be padded. Returns a stream to read. */
static int open_body(lua_State *L) {
  Body body = check_framing(L, &reader);
  body.max = lua_isnoneornil(L, 3) ? INT64_MAX : check_count(L, 3);
  body.chunk.lenient = lua_toboolean(L, 5);
  return push_body(L, &body, lua_toboolean(L, 4));
}

/* Takes a stream, and a length, "chunked" or "close". Returns a stream to write. */
static int open_output(lua_State *L) {
  Body body = check_framing(L, &writer);
  return push_body(L, &body, false);
}

static const Progress *check_progress(lua_State *L) {
  lua_settop(L, 1);
  push_progress_table(L);
  lua_pushvalue(L, 1);
  luaL_argexpected(L, lua_rawget(L, -2) != LUA_TNIL, 1, "body");
  return lua_touserdata(L, -1);
}

/* Takes a body's stream, open or closed. Returns whether reading it has failed. */
static int body_has_failed(lua_State *L) {
  lua_pushboolean(L, check_progress(L)->failed);
  return 1;
}

/* Takes a body's stream, open or closed. Returns whether its framing has been read or written to
 * the end, and a count of bytes that grows whenever the body gets on. */
static int body_state(lua_State *L) {
  const Progress *progress = check_progress(L);
  lua_pushboolean(L, progress->ended);
  lua_pushinteger(L, (lua_Integer)progress->bytes);
  return 2;
}

static size_t buffered_size(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  return streams->peek(streams->check(L, 1)).size;
}

/* Takes a stream. Returns how many bytes of input it has buffered. */
static int buffered(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)buffered_size(L));
  return 1;
}

/* Takes a stream and a size, by default one more than is buffered. Returns a promise: true once so
 * many bytes are buffered, or false if the input ends first. */
static int wait_for_input(lua_State *L) {
  size_t size = buffered_size(L) + 1;
  streams_of(L)->wait(L, 1, lua_isnoneornil(L, 2) ? size : least(SIZE_MAX, check_count(L, 2)));
  return 1;
}

const luaL_Reg body_functions[] = {{"wait", wait_for_input},
                                   {"buffered", buffered},
                                   {"open_body", open_body},
                                   {"open_output", open_output},
                                   {"body_state", body_state},
                                   {"body_has_failed", body_has_failed},
                                   {NULL, NULL}};
