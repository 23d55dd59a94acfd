/* What a client does for every request: taking a URL apart, writing headers, reading the response's
 * head and a body that has come with it, and keeping the connection. */
#include "binding.h"
#include "chunk.h"
#include "fields.h"

#include <errno.h>

#include <openssl/evp.h>

enum { MAX_HEAD = 256 << 10 };

/* URLs */

/* Whether the target needs no encoding, and has no fragment and no segment that may be of dots. The
 * byte after its end is a zero. */
static bool is_plain_target(const char *at, const char *end) {
  if (*at != '/') return false;
  for (; at < end; at++) {
    switch (*at) {
    case '/':
      if (at[1] == '.' || (at[1] == '%' && at[2] == '2')) return false;
      break;
    case '%':
      if (hex_value(at[1]) < 0 || hex_value(at[2]) < 0) return false;
      break;
    case '"':
    case '#':
    case '<':
    case '>':
    case '\\':
    case '^':
    case '`':
      return false;
    default:
      if (*at <= ' ' || (*at > 'z' && *at != '~')) return false;
    }
  }
  return true;
}

/* Takes a URL. Returns it up to the end of its authority, and the rest if that can be sent as it
 * is. It does not check the first. Returns nothing for any other type. */
static int split_url(lua_State *L) {
  if (lua_type(L, 1) != LUA_TSTRING) return 0;
  size_t size;
  const char *url = lua_tolstring(L, 1, &size), *end = url + size;
  const char *slash = memchr(url, '/', size);
  const char *rest = slash && slash[1] == '/' ? slash + 2 : end;
  while (rest < end && *rest != '/' && *rest != '?' && *rest != '#') rest++;
  lua_pushlstring(L, url, (size_t)(rest - url));
  if (rest == end)
    lua_pushliteral(L, "/");
  else if (is_plain_target(rest, end))
    lua_pushlstring(L, rest, (size_t)(end - rest));
  else
    lua_pushnil(L);
  return 2;
}

static int base64(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  luaL_argcheck(L, size < MAX_HEAD, 1, "the credentials are too long");
  luaL_Buffer buffer;
  unsigned char *encoded = (unsigned char *)luaL_buffinitsize(L, &buffer, size / 3 * 4 + 5);
  int count = EVP_EncodeBlock(encoded, (const unsigned char *)text, (int)size);
  luaL_pushresultsize(&buffer, (size_t)count);
  return 1;
}

/* Requests */

/* `name` is in lower case. */
static bool is_named(const char *text, size_t size, const char *name) {
  if (size != strlen(name)) return false;
  for (size_t i = 0; i < size; i++)
    if (head_token_lower[(unsigned char)text[i]] != name[i]) return false;
  return true;
}

/* Whether the lines that fields_write has written include one of this name. */
static bool has_line(const Buffer *lines, const char *name) {
  size_t size = strlen(name);
  for (const char *at = lines->data, *end = at + lines->size; at < end;
       at = (const char *)memchr(at, '\n', (size_t)(end - at)) + 1)
    if ((size_t)(end - at) > size && at[size] == ':' && is_named(at, size, name)) return true;
  return false;
}

static void set_flag(lua_State *L, const char *name, bool value) {
  lua_pushboolean(L, value);
  lua_setfield(L, -2, name);
}

static void set_text(lua_State *L, const char *name, const Buffer *lines) {
  lua_pushlstring(L, lines->data, lines->size);
  lua_setfield(L, -2, name);
}

/* Takes a table of headers or nil, and whether they may ask for an upgrade. Returns an
 * evloop.HttpFields. */
static int format_fields(lua_State *L) {
  unsigned omit = OWN_FIELDS | (lua_toboolean(L, 2) ? 0 : FIELD_BIT(FIELD_UPGRADE));
  Buffer lines;
  lua_settop(L, 1);
  buffer_init(L, &lines);
  FieldsMet met = fields_write(L, 1, &lines, omit);
  if (has_line(&lines, "proxy-authorization"))
    return luaL_error(L, "header 'proxy-authorization' could reach the server: put the user and "
                         "the password in the proxy's URL");
  /* A part of a compressed body cannot be decoded. */
  bool gzip = !(met.kinds & FIELD_BIT(FIELD_ACCEPT_ENCODING)) && !has_line(&lines, "range");
  lua_createtable(L, 0, 6);
  set_flag(L, "host", met.kinds & FIELD_BIT(FIELD_HOST));
  set_flag(L, "authorization", has_line(&lines, "authorization"));
  set_flag(L, "close", met.close);
  if (met.length >= 0) {
    lua_pushinteger(L, met.length);
    lua_setfield(L, -2, "length");
  }
  if (!(met.kinds & FIELD_BIT(FIELD_USER_AGENT)))
    buffer_add_literal(&lines, "User-Agent: evloop\r\n");
  if (met.kinds & ~omit & FIELD_BIT(FIELD_UPGRADE))
    buffer_add_literal(&lines, "Connection: Upgrade\r\n");
  else if (met.close)
    buffer_add_literal(&lines, "Connection: close\r\n");
  set_text(L, "text", &lines);
  if (gzip) buffer_add_literal(&lines, "Accept-Encoding: gzip\r\n");
  set_text(L, "text_with_gzip", &lines);
  return 1;
}

/* Takes a stream, its time-out, a body, and the pieces of a head. Queues them, and returns a
 * promise of the first input. */
static int send_request(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  Buffer head;
  int top = lua_gettop(L);
  buffer_init(L, &head);
  for (int i = 4; i <= top; i++) {
    size_t size;
    const char *piece = luaL_checklstring(L, i, &size);
    buffer_add(&head, piece, size);
  }
  streams->set_timeout(L, 1, luaL_checknumber(L, 2));
  streams->write(L, 1, &(evloop_Bytes){head.data, head.size}, 1, lua_rawlen(L, 3) ? 3 : 0);
  streams->wait(L, 1, 1);
  return 1;
}

/* Responses */

/* Joined, they would read as one URL with a comma in it. */
static bool has_two_locations(const Head *head, const char *data) {
  int count = 0;
  for (const Field *field = head->fields; field < head->fields + head->field_count; field++)
    count += is_named(data + field->name.start, field->name.size, "location");
  return count > 1;
}

static void push_response(lua_State *L, const Head *head, const char *data) {
  lua_createtable(L, 0, 4);
  lua_pushinteger(L, head->status);
  lua_setfield(L, -2, "status");
  fields_push(L, head, data, FIELD_CACHE);
  lua_setfield(L, -2, "headers");
}

static int refuse(lua_State *L, const char *cause) {
  lua_pushboolean(L, false);
  lua_pushstring(L, cause);
  return 2;
}

/* Takes a stream; whether the response answers HEAD or CONNECT; and 0, or the progress that the
 * last call gave. Skips interim responses. Returns a table with `status` and `headers`, the body's
 * length as open_body takes it, and whether the connection stays open. Or nil and the progress, if
 * more must come; or false and what is wrong. */
static int take_head(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  evloop_Stream *stream = streams->check(L, 1);
  HeadProgress progress = luaL_checkinteger(L, 3);
  Head head;
  evloop_Bytes input;
  for (;; progress = 0) {
    input = streams->peek(stream);
    HeadResult result =
        head_parse_response(&head, input.data, input.size, MAX_HEAD, progress, lua_toboolean(L, 2));
    if (result == HEAD_BAD) return refuse(L, head.error);
    if (result == HEAD_MORE) {
      lua_pushnil(L);
      lua_pushinteger(L, head.progress);
      return 2;
    }
    if (head.status >= 200 || head.status == 101) break;
    streams->consume(stream, head.size);
  }
  if (head.status / 100 == 3 && has_two_locations(&head, input.data))
    return refuse(L, "more than one Location");
  push_response(L, &head, input.data);
  streams->consume(stream, head.size);
  push_length(L, head.length);
  lua_pushboolean(L, head.keep_alive && head.length != HEAD_UNTIL_CLOSE);
  return 3;
}

/* Pushes the data of a chunked body, and returns how many bytes of the input that is; or 0, unless
 * the body is all there and sound. */
static size_t push_chunks(lua_State *L, evloop_Bytes input, uint64_t max) {
  ChunkDecoder decoder = {.lenient = true};
  luaL_Buffer body;
  luaL_buffinit(L, &body);
  for (size_t at = 0, used;; at += (size_t)decoder.remaining, decoder.remaining = 0) {
    ChunkResult result = chunk_decode(&decoder, input.data + at, input.size - at, &used);
    at += used;
    if (result != CHUNK_DATA || decoder.remaining > input.size - at ||
        decoder.remaining > max - luaL_bufflen(&body)) {
      luaL_pushresult(&body);
      return result == CHUNK_DONE ? at : 0;
    }
    luaL_addlstring(&body, input.data + at, (size_t)decoder.remaining);
  }
}

/* Pushes a body if all of it is there, and adds its size in the input to `*used`. */
static bool push_body(lua_State *L, evloop_Bytes input, int64_t length, uint64_t max,
                      size_t *used) {
  if (length == HEAD_CHUNKED) {
    size_t size = push_chunks(L, input, max);
    *used += size;
    return size > 0;
  }
  if (length < 0 || (uint64_t)length > input.size || (uint64_t)length > max) return false;
  lua_pushlstring(L, input.data, (size_t)length);
  *used += (size_t)length;
  return true;
}

/* Takes a stream, a length from take_head, and the most bytes. Returns the body if all of it is
 * buffered; or else takes nothing, and leaves it to open_body to say what is wrong. */
static int take_body(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  evloop_Stream *stream = streams->check(L, 1);
  int64_t length = lua_isinteger(L, 2)                              ? lua_tointeger(L, 2)
                   : strcmp(luaL_checkstring(L, 2), "chunked") == 0 ? HEAD_CHUNKED
                                                                    : HEAD_UNTIL_CLOSE;
  uint64_t max = (uint64_t)luaL_checkinteger(L, 3);
  size_t used = 0;
  if (!push_body(L, streams->peek(stream), length, max, &used)) return 0;
  streams->consume(stream, used);
  return 1;
}

/* Takes a stream, whether the request was HEAD, the most bytes of body, a URL and an idle time. A
 * simple response is all buffered, final, no redirect, not encoded, and keeps its connection. It
 * returns one, and what set_idle gives; and takes nothing of any other. */
static int take_simple(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  evloop_Stream *stream = streams->check(L, 1);
  uint64_t max = (uint64_t)luaL_checkinteger(L, 3);
  evloop_Bytes input = streams->peek(stream);
  Head head;
  if (head_parse_response(&head, input.data, input.size, MAX_HEAD, 0, lua_toboolean(L, 2)) !=
          HEAD_DONE ||
      head.status < 200 || head.status / 100 == 3 || !head.keep_alive ||
      head.kinds & FIELD_BIT(FIELD_CONTENT_ENCODING))
    return 0;
  size_t used = head.size;
  if (!push_body(L, (evloop_Bytes){input.data + used, input.size - used}, head.length, max, &used))
    return 0;
  push_response(L, &head, input.data);
  lua_pushvalue(L, -2);
  lua_setfield(L, -2, "body");
  lua_pushvalue(L, 4);
  lua_setfield(L, -2, "url");
  streams->consume(stream, used);
  lua_pushboolean(L, streams->set_idle(L, 1, luaL_checknumber(L, 5)));
  return 2;
}

/* Connections. evloop.h describes these. */

static int set_timeout(lua_State *L) {
  streams_of(L)->set_timeout(L, 1, luaL_checknumber(L, 2));
  return 0;
}

static int set_idle(lua_State *L) {
  lua_pushboolean(L, streams_of(L)->set_idle(L, 1, luaL_checknumber(L, 2)));
  return 1;
}

static int set_idle_after(lua_State *L) {
  streams_of(L)->set_idle_after(L, 1, luaL_checknumber(L, 2));
  return 0;
}

/* Returns whether the caller now has the stream, and whether it is in use already. */
static int reuse(lua_State *L) {
  int result = streams_of(L)->reuse(L, 1, lua_toboolean(L, 2));
  lua_pushboolean(L, result == 0);
  lua_pushboolean(L, result == EBUSY);
  return 2;
}

const luaL_Reg client_functions[] = {{"split_url", split_url},
                                     {"base64", base64},
                                     {"format_fields", format_fields},
                                     {"send_request", send_request},
                                     {"take_simple", take_simple},
                                     {"take_head", take_head},
                                     {"take_body", take_body},
                                     {"set_timeout", set_timeout},
                                     {"set_idle", set_idle},
                                     {"set_idle_after", set_idle_after},
                                     {"reuse", reuse},
                                     {NULL, NULL}};
