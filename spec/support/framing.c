/* The module `framing`, which uses evloop.h's API for streams. A *frame* is a byte that gives a
 * size, and then so many bytes. An empty frame ends a sequence of them. */
#include "evloop.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct Layer {
  evloop_Layer base;
  const evloop_StreamApi *streams;
  size_t left; /* for `counted` */
  int ended;
} Layer;

static atomic_int live_layers;

static void release(evloop_Layer *layer) {
  live_layers--;
  free(layer);
}

static const char *explain(evloop_Layer *layer, const char **code) {
  (void)layer;
  *code = "eof";
  return "the last frame is missing";
}

static evloop_Transfer read_frames(evloop_Layer *base, char *buffer, size_t size) {
  Layer *layer = (Layer *)base;
  size_t total = 0;
  while (!layer->ended && size - total >= 255) {
    evloop_Bytes bytes;
    evloop_Transfer count = layer->streams->look(base, 1, &bytes);
    size_t length = count > 0 ? (unsigned char)bytes.data[0] : 0;
    if (count > 0) count = layer->streams->look(base, 1 + length, &bytes);
    if (count <= 0 && total) break;
    if (count <= 0) return count ? count : -EVLOOP_ELAYER;
    memcpy(buffer + total, bytes.data + 1, length);
    layer->streams->skip(base, 1 + length);
    total += length;
    layer->ended = length == 0;
  }
  return (evloop_Transfer)total;
}

static evloop_Transfer write_frames(evloop_Layer *base, const evloop_Bytes *pieces, int count) {
  (void)count;
  size_t total = 0;
  while (total < pieces->size) {
    unsigned char length = pieces->size - total < 255 ? (unsigned char)(pieces->size - total) : 255;
    evloop_Bytes frame[] = {{(char *)&length, 1}, {pieces->data + total, length}};
    evloop_Transfer sent = ((Layer *)base)->streams->send(base, frame, 2);
    if (sent < 0) return total ? (evloop_Transfer)total : sent;
    total += length;
  }
  return (evloop_Transfer)total;
}

static int end_frames(evloop_Layer *base, int closing) {
  (void)closing;
  evloop_Transfer sent = ((Layer *)base)->streams->send(base, &(evloop_Bytes){"", 1}, 1);
  return sent < 0 ? (int)-sent : 0;
}

static evloop_Transfer read_counted(evloop_Layer *base, char *buffer, size_t size) {
  Layer *layer = (Layer *)base;
  if (!layer->left) return 0;
  evloop_Transfer count =
      layer->streams->receive(base, buffer, size < layer->left ? size : layer->left);
  if (count > 0) layer->left -= (size_t)count;
  return count;
}

static evloop_Transfer write_plain(evloop_Layer *base, const evloop_Bytes *pieces, int count) {
  return ((Layer *)base)->streams->send(base, pieces, count);
}

static const evloop_LayerKind frames_kind = {.read = read_frames,
                                             .write = write_frames,
                                             .end = end_frames,
                                             .explain = explain,
                                             .release = release};
static const evloop_LayerKind counted_kind = {
    .read = read_counted, .write = write_plain, .release = release};

static evloop_Layer *new_layer(lua_State *L, const evloop_LayerKind *kind, size_t left) {
  const evloop_StreamApi *streams = evloop_stream_api(L);
  Layer *layer = malloc(sizeof *layer);
  if (!layer) abort();
  *layer = (Layer){.base.kind = kind, .streams = streams, .left = left};
  live_layers++;
  return &layer->base;
}

/* frames(stream, "r", "w" or "rw") */
static int frames(lua_State *L) {
  const char *mode = luaL_checkstring(L, 2);
  unsigned directions =
      (strchr(mode, 'r') ? EVLOOP_READABLE : 0) | (strchr(mode, 'w') ? EVLOOP_WRITABLE : 0);
  evloop_stream_api(L)->open_layer(L, 1, new_layer(L, &frames_kind, 0), directions);
  return 1;
}

/* counted(stream, size) reads the next so many bytes. */
static int counted(lua_State *L) {
  size_t size = (size_t)luaL_checkinteger(L, 2);
  evloop_stream_api(L)->open_layer(L, 1, new_layer(L, &counted_kind, size), EVLOOP_READABLE);
  return 1;
}

/* limit(stream, size) makes the stream's own input end after so many bytes. */
static int limit(lua_State *L) {
  size_t size = (size_t)luaL_checkinteger(L, 2);
  evloop_stream_api(L)->add_layer(L, 1, new_layer(L, &counted_kind, size), "cannot limit");
  return 1;
}

static int left(lua_State *L) {
  const Layer *layer = (Layer *)evloop_stream_api(L)->layer_of(L, 1, &counted_kind);
  if (layer) lua_pushinteger(L, (lua_Integer)layer->left);
  return layer != NULL;
}

static int live(lua_State *L) {
  lua_pushinteger(L, live_layers);
  return 1;
}

/* The next five take the stream last, as the API must not count on its being first. */

static int peek(lua_State *L) {
  const evloop_StreamApi *streams = evloop_stream_api(L);
  evloop_Bytes bytes = streams->peek(streams->check(L, 1));
  lua_gc(L, LUA_GCCOLLECT);
  lua_pushlstring(L, bytes.data, bytes.size);
  return 1;
}

static int consume(lua_State *L) {
  const evloop_StreamApi *streams = evloop_stream_api(L);
  streams->consume(streams->check(L, 2), (size_t)luaL_checkinteger(L, 1));
  return 0;
}

static int wait_for(lua_State *L) {
  const evloop_StreamApi *streams = evloop_stream_api(L);
  streams->check(L, 2);
  streams->wait(L, -1, (size_t)luaL_checkinteger(L, 1));
  return 1;
}

/* Gives a frame's bytes and its number. It declines an empty frame. */
static int parse_frame(lua_State *L, void *state, evloop_Bytes input, size_t *size) {
  *size = 1 + (size_t)(unsigned char)input.data[0];
  if (*size == 1 || input.size < *size) return 0;
  lua_pushlstring(L, input.data + 1, *size - 1);
  lua_pushinteger(L, ++*(int *)state);
  return 2;
}

/* feed(channel, stream) */
static int feed(lua_State *L) {
  const evloop_StreamApi *streams = evloop_stream_api(L);
  streams->check(L, 2);
  *(int *)lua_newuserdatauv(L, sizeof(int), 0) = 0;
  streams->feed(L, -2, 1, 1, parse_frame, -1);
  return 1;
}

/* write(piece, piece, tail or nil, stream) */
static int write_pieces(lua_State *L) {
  const evloop_StreamApi *streams = evloop_stream_api(L);
  evloop_Bytes pieces[2];
  for (int i = 0; i < 2; i++) pieces[i].data = luaL_checklstring(L, i + 1, &pieces[i].size);
  streams->check(L, 4);
  streams->write(L, -1, pieces, 2, lua_isnil(L, 3) ? 0 : -2);
  return 1;
}

int luaopen_framing(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"frames", frames},      {"counted", counted}, {"limit", limit},     {"left", left},
      {"live", live},          {"peek", peek},       {"consume", consume}, {"wait", wait_for},
      {"write", write_pieces}, {"feed", feed},       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
