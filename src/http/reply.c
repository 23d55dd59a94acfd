/* Writes the head of the server's reply, and its body if that is a string. */
#define _POSIX_C_SOURCE 200809L /* for gmtime_r */

#include "binding.h"
#include "fields.h"
#include "request.h"

#include <stdio.h>
#include <time.h>

/* clang-format off */
#define STATUSES(f) \
  f(101, "Switching Protocols") f(200, "OK") f(201, "Created") f(202, "Accepted") \
  f(203, "Non-Authoritative Information") f(204, "No Content") f(205, "Reset Content") \
  f(206, "Partial Content") f(207, "Multi-Status") f(300, "Multiple Choices") \
  f(301, "Moved Permanently") f(302, "Found") f(303, "See Other") f(304, "Not Modified") \
  f(307, "Temporary Redirect") f(308, "Permanent Redirect") f(400, "Bad Request") \
  f(401, "Unauthorized") f(402, "Payment Required") f(403, "Forbidden") f(404, "Not Found") \
  f(405, "Method Not Allowed") f(406, "Not Acceptable") f(407, "Proxy Authentication Required") \
  f(408, "Request Timeout") f(409, "Conflict") f(410, "Gone") f(411, "Length Required") \
  f(412, "Precondition Failed") f(413, "Content Too Large") f(414, "URI Too Long") \
  f(415, "Unsupported Media Type") f(416, "Range Not Satisfiable") f(417, "Expectation Failed") \
  f(421, "Misdirected Request") f(422, "Unprocessable Content") f(426, "Upgrade Required") \
  f(428, "Precondition Required") f(429, "Too Many Requests") \
  f(431, "Request Header Fields Too Large") f(451, "Unavailable For Legal Reasons") \
  f(500, "Internal Server Error") f(501, "Not Implemented") f(502, "Bad Gateway") \
  f(503, "Service Unavailable") f(504, "Gateway Timeout") f(505, "HTTP Version Not Supported")
/* clang-format on */

#define CASE_OF_STATUS(code, reason)                                                               \
  case code:                                                                                       \
    return (evloop_Bytes){"HTTP/1.1 " #code " " reason "\r\n", sizeof(reason) + 14};

/* Empty for a status that has no usual reason. */
static evloop_Bytes status_line(int status) {
  switch (status) {
    STATUSES(CASE_OF_STATUS)
  default:
    return (evloop_Bytes){0};
  }
}

static void add_status(Buffer *buffer, int status) {
  evloop_Bytes line = status_line(status);
  if (line.size > 0) {
    buffer_add(buffer, line.data, line.size);
    return;
  }
  buffer_add_literal(buffer, "HTTP/1.1 ");
  buffer_add_count(buffer, (uint64_t)status);
  buffer_add_literal(buffer, " \r\n");
}

enum { DATE_LINE_SIZE = sizeof "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n" - 1 };

typedef struct DateLine {
  time_t second;
  char text[96];
} DateLine;

/* `strftime` would depend on the locale. */
static void format_date(DateLine *line, time_t now) {
  static const char days[] = "SunMonTueWedThuFriSat";
  static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
  struct tm parts = {0};
  gmtime_r(&now, &parts);
  snprintf(line->text, sizeof line->text, "Date: %.3s, %02d %.3s %04d %02d:%02d:%02d GMT\r\n",
           days + (size_t)parts.tm_wday * 3, parts.tm_mday, months + (size_t)parts.tm_mon * 3,
           parts.tm_year + 1900, parts.tm_hour, parts.tm_min, parts.tm_sec);
  line->second = now;
}

static void add_date(Buffer *buffer) {
  static _Thread_local DateLine cached;
  DateLine *line = &cached;
  time_t now = time(NULL);
  if (now != line->second || !line->text[0]) format_date(line, now);
  buffer_add(buffer, line->text, DATE_LINE_SIZE);
}

static void add_length(Buffer *buffer, uint64_t length) {
  buffer_add_literal(buffer, "Content-Length: ");
  buffer_add_count(buffer, length);
  buffer_add_literal(buffer, "\r\n");
}

static void add_connection(Buffer *buffer, bool keep, bool is_1_0, bool upgrade) {
  if (!keep) buffer_add_literal(buffer, "Connection: close\r\n");
  if (keep && is_1_0) buffer_add_literal(buffer, "Connection: keep-alive\r\n");
  if (upgrade) buffer_add_literal(buffer, "Connection: Upgrade\r\n");
}

/* The arguments of write_reply. */
enum { STREAM = 1, REQUEST, MAY_KEEP, STATUS, HEADERS, BODY };

/* Adds the field that frames the body, and returns its length. `declared` is the handler's
 * content-length, or -1. A reply to HEAD, and a 304, may describe a body that they do not have. */
static int64_t add_framing(lua_State *L, Buffer *buffer, RequestFacts facts, int status,
                           int64_t declared, int body_type) {
  if (status == 101 || status == 204) return 0;
  int64_t length = declared;
  if (status != 304 && body_type != LUA_TNONE) {
    int64_t size = (int64_t)lua_rawlen(L, BODY);
    if (declared < 0) length = facts.is_head && body_type == LUA_TNIL ? -1 : size;
    if (length != size && !facts.is_head)
      luaL_error(L, "header 'content-length' is %I, but the body has %I bytes",
                 (lua_Integer)declared, (lua_Integer)size);
  }
  if (length >= 0) add_length(buffer, (uint64_t)length);
  if (status == 304 || facts.is_head) return 0;
  if (length >= 0) return length;
  if (facts.is_1_0) return HEAD_UNTIL_CLOSE;
  buffer_add_literal(buffer, "Transfer-Encoding: chunked\r\n");
  return HEAD_CHUNKED;
}

/* `body_type` is LUA_TNONE for a body that follows. */
static int write_parts(lua_State *L, int status, int body_type) {
  RequestFacts facts = lua_toboolean(L, REQUEST) ? request_facts(L, REQUEST) : (RequestFacts){0};
  Buffer buffer;
  buffer_init(L, &buffer);
  add_status(&buffer, status);
  FieldsMet met = fields_write(L, HEADERS, &buffer, OWN_FIELDS);
  if (!(met.kinds & FIELD_BIT(FIELD_DATE))) add_date(&buffer);
  int64_t length = add_framing(L, &buffer, facts, status, met.length, body_type);
  bool keep =
      facts.keep_alive && !met.close && length != HEAD_UNTIL_CLOSE && lua_toboolean(L, MAY_KEEP);
  add_connection(&buffer, keep || status == 101, facts.is_1_0,
                 met.kinds & FIELD_BIT(FIELD_UPGRADE));
  buffer_add_literal(&buffer, "\r\n");
  evloop_Bytes head = {buffer.data, buffer.size};
  streams_of(L)->write(L, STREAM, &head, 1, body_type == LUA_TSTRING && length > 0 ? BODY : 0);
  lua_pushboolean(L, keep);
  push_length(L, length);
  return 3;
}

/* write_reply(stream, request, may_keep, status, headers, body) writes a whole reply, and gives the
 * promise of the write and whether the connection can serve another request. `request` is false
 * for one that could not be parsed. It gives nothing unless the status is final, the headers are a
 * table or nil, and the body is a string or nil. */
static int write_reply(lua_State *L) {
  lua_settop(L, BODY);
  int body_type = lua_type(L, BODY);
  lua_Integer status = lua_type(L, STATUS) == LUA_TNUMBER ? lua_tointeger(L, STATUS) : 0;
  if (status < 200 || status > 599 || (body_type != LUA_TSTRING && body_type != LUA_TNIL)) return 0;
  if (!lua_istable(L, HEADERS) && !lua_isnil(L, HEADERS)) return 0;
  return write_parts(L, (int)status, body_type);
}

/* write_reply_head(stream, request, may_keep, status, headers) is for a body that follows. It also
 * gives the length of that, as open_output takes it. */
static int write_reply_head(lua_State *L) {
  lua_settop(L, BODY);
  return write_parts(L, (int)luaL_checkinteger(L, STATUS), LUA_TNONE);
}

/* asks_upgrade(request) */
static int asks_upgrade(lua_State *L) {
  lua_pushboolean(L, request_facts(L, 1).upgrade);
  return 1;
}

/* reason_of(status), for one that has a usual reason. */
static int reason_of(lua_State *L) {
  evloop_Bytes line = status_line((int)luaL_checkinteger(L, 1));
  luaL_argcheck(L, line.size > 0, 1, "unknown status");
  size_t start = sizeof "HTTP/1.1 200 " - 1;
  lua_pushlstring(L, line.data + start, line.size - start - 2);
  return 1;
}

const luaL_Reg reply_functions[] = {{"write_reply", write_reply},
                                    {"write_reply_head", write_reply_head},
                                    {"asks_upgrade", asks_upgrade},
                                    {"reason_of", reason_of},
                                    {NULL, NULL}};
