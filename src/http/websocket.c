/* WebSocket frames on a stream, and the keys of the handshake. */
#include "binding.h"
#include "frame.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#define CODEC "evloop.FrameCodec"

/* A call to OpenSSL's generator costs more than all the rest of a small message. */
#define MASKS_AT_ONCE 128

#define KEY_SIZE 16

/* One connection's state. Only a client has masks, so none is shared with a thread or a fork. */
typedef struct Codec {
  const void *tag;
  FrameDecoder decoder;
  unsigned masks_left;
  bool has_parsed; /* since `has_parsed` last asked */
  bool has_closed; /* a close has been written, so messages are dropped */
  uint8_t masks[][MASK_SIZE];
} Codec;

static void draw_random(lua_State *L, void *bytes, int size) {
  if (RAND_bytes(bytes, size) != 1) luaL_error(L, "OpenSSL has no random bytes to give");
}

/* A tag costs less to check than a metatable's name. */
static Codec *check_codec(lua_State *L, int argument) {
  Codec *codec = lua_touserdata(L, argument);
  if (!codec || lua_rawlen(L, argument) < sizeof *codec || codec->tag != websocket_functions)
    luaL_typeerror(L, argument, CODEC);
  return codec;
}

static int clear_codec(lua_State *L) {
  frame_decoder_clear(&check_codec(L, 1)->decoder);
  return 0;
}

/* Takes whether this end is the client, and the size of the largest message. */
static int new_codec(lua_State *L) {
  bool is_client = lua_toboolean(L, 1);
  uint64_t most = (uint64_t)luaL_checkinteger(L, 2);
  Codec *codec =
      lua_newuserdatauv(L, sizeof *codec + (is_client ? MASKS_AT_ONCE * MASK_SIZE : 0), 0);
  *codec = (Codec){.tag = websocket_functions,
                   .decoder = {.max_message = most < SIZE_MAX ? (size_t)most : SIZE_MAX,
                               .expects_masks = !is_client}};
  if (luaL_newmetatable(L, CODEC)) {
    lua_pushcfunction(L, clear_codec);
    lua_setfield(L, -2, "__gc");
  }
  lua_setmetatable(L, -2);
  return 1;
}

/* An evloop_Parser for the usual message. It leaves all else, and any refusal, to read_frame. */
static int parse_message(lua_State *L, void *state, evloop_Bytes input, size_t *size) {
  Codec *codec = state;
  FrameEvent event;
  uint8_t mask[MASK_SIZE];
  if (codec->has_closed || !frame_find_whole(&codec->decoder, input.data, input.size, &event, mask))
    return 0;
  luaL_Buffer buffer;
  char *payload = luaL_buffinitsize(L, &buffer, event.size);
  frame_mask(payload, event.data, event.size, mask, 0);
  bool is_refused = event.opcode == OPCODE_TEXT && !utf8_is_valid(payload, event.size);
  luaL_pushresultsize(&buffer, event.size);
  if (is_refused) return 0;
  lua_pushstring(L, event.opcode == OPCODE_TEXT ? "text" : "binary");
  codec->has_parsed = true;
  *size = event.consumed;
  return 2;
}

/* Takes a codec. Gives whether a message has gone straight to a receiver since the last call. */
static int has_parsed(lua_State *L) {
  Codec *codec = check_codec(L, 1);
  lua_pushboolean(L, codec->has_parsed);
  codec->has_parsed = false;
  return 1;
}

/* Takes a stream, its codec and its channel, and decodes what is buffered. The first result is a
 * promise of more input, which feeds the channel's receivers meanwhile, unless there is more to
 * decode. Then come a frame's opcode and payload, if there is one. A close has its reason and its
 * code there, and so has a refusal. */
static int read_frame(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  evloop_Stream *stream = streams->check(L, 1);
  FrameDecoder *decoder = &check_codec(L, 2)->decoder;
  evloop_Bytes input = streams->peek(stream);
  FrameEvent event;
  FrameVerdict verdict = frame_decode(decoder, input.data, input.size, &event);
  if (event.consumed) streams->consume(stream, event.consumed);
  if (verdict == FRAME_NO_MEMORY) return luaL_error(L, "not enough memory");
  bool is_found = verdict == FRAME_FOUND;
  bool ends = verdict == FRAME_REFUSED || (is_found && event.opcode == OPCODE_CLOSE);
  size_t left = input.size - event.consumed;
  if (ends || (is_found && left > 0))
    lua_pushnil(L);
  else
    streams->feed(L, 1, left + 1, 3, parse_message, 2);
  if (verdict == FRAME_NEEDS_MORE) return 1;
  lua_pushinteger(L, ends ? OPCODE_CLOSE : event.opcode);
  lua_pushlstring(L, event.data, event.size);
  if (ends || event.opcode < OPCODE_CLOSE) frame_decoder_clear(decoder);
  if (!ends) return 3;
  lua_pushinteger(L, event.code);
  return 4;
}

static const uint8_t *next_mask(lua_State *L, Codec *codec) {
  if (codec->masks_left == 0) {
    draw_random(L, codec->masks, MASKS_AT_ONCE * MASK_SIZE);
    codec->masks_left = MASKS_AT_ONCE;
  }
  return codec->masks[--codec->masks_left];
}

/* Takes a stream, its codec, an opcode, the payload, and whether to decline in a finaliser. Gives
 * what a write gives; false if it declines; or nothing for a payload that is no string, or a text
 * that is not UTF-8. */
static int write_frame(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  Codec *codec = check_codec(L, 2);
  Opcode opcode = (Opcode)(luaL_checkinteger(L, 3) & 0x0f);
  if (lua_type(L, 4) != LUA_TSTRING) return 0;
  size_t size;
  const char *payload = lua_tolstring(L, 4, &size);
  if (opcode == OPCODE_TEXT && !utf8_is_valid(payload, size)) return 0;
  if (lua_toboolean(L, 5) && lua_gc(L, LUA_GCISRUNNING) < 0) {
    lua_pushboolean(L, false);
    return 1;
  }
  streams->check(L, 1);
  if (opcode == OPCODE_CLOSE) codec->has_closed = true;
  const uint8_t *mask = codec->decoder.expects_masks ? NULL : next_mask(L, codec);
  char header[MAX_FRAME_HEADER], masked[1024];
  evloop_Bytes pieces[] = {{header, frame_write_header(header, opcode, size, mask)},
                           {masked, size}};
  if (mask && size <= sizeof masked) {
    frame_mask(masked, payload, size, mask, 0);
    streams->write(L, 1, pieces, 2, 0);
    return 1;
  }
  if (mask) {
    luaL_Buffer buffer;
    frame_mask(luaL_buffinitsize(L, &buffer, size), payload, size, mask, 0);
    luaL_pushresultsize(&buffer, size);
    lua_replace(L, 4);
  }
  streams->write(L, 1, pieces, 1, 4);
  return 1;
}

static int is_close_code(lua_State *L) {
  lua_pushboolean(L, close_code_is_valid(lua_tointeger(L, 1)));
  return 1;
}

static int push_base64(lua_State *L, const unsigned char *bytes, int size) {
  unsigned char text[2 * SHA_DIGEST_LENGTH];
  lua_pushlstring(L, (char *)text, (size_t)EVP_EncodeBlock(text, bytes, size));
  return 1;
}

/* A value for Sec-WebSocket-Key. */
static int new_key(lua_State *L) {
  unsigned char key[KEY_SIZE];
  draw_random(L, key, sizeof key);
  return push_base64(L, key, sizeof key);
}

/* The value of Sec-WebSocket-Accept for a key. */
static int answer_key(lua_State *L) {
  lua_pushfstring(L, "%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", luaL_checkstring(L, 1));
  size_t size;
  const char *text = lua_tolstring(L, -1, &size);
  unsigned char digest[SHA_DIGEST_LENGTH];
  if (!EVP_Digest(text, size, digest, NULL, EVP_sha1(), NULL))
    return luaL_error(L, "OpenSSL cannot compute SHA-1, which a WebSocket's handshake needs");
  return push_base64(L, digest, sizeof digest);
}

const luaL_Reg websocket_functions[] = {
    {"frame_codec", new_codec},       {"read_frame", read_frame},
    {"has_parsed", has_parsed},       {"write_frame", write_frame},
    {"is_close_code", is_close_code}, {"websocket_key", new_key},
    {"websocket_answer", answer_key}, {NULL, NULL}};
