#include "request.h"

#include "binding.h"
#include "escape.h"
#include "fields.h"

typedef struct Request {
  const char *tag; /* The address of `request_tag`, which is quicker to check than a metatable. */
  RequestFacts facts;
  const char *data; /* The head's bytes, which follow its last field. */
  const Head *head; /* It follows this struct, and ends after its last field. */
} Request;

static const char request_tag;

/* A request's user values: its usual fields, a table of any others, and its connection. */
typedef enum Slot {
  METHOD = 1,
  TARGET,
  PATH,
  QUERY,
  HEADERS,
  BODY,
  PEER,
  PARAMS,
  OTHERS,
  CONNECTION
} Slot;

static inline const Request *test_request(lua_State *L, int index) {
  const Request *request = lua_touserdata(L, index);
  bool is_request =
      request && lua_rawlen(L, index) >= sizeof *request && request->tag == &request_tag;
  return is_request ? request : NULL;
}

static inline const Request *check_request(lua_State *L, int argument) {
  const Request *request = test_request(L, argument);
  if (!request) luaL_typeerror(L, argument, "request");
  return request;
}

RequestFacts request_facts(lua_State *L, int argument) { return check_request(L, argument)->facts; }

#define IS_TEXT(text, size, word)                                                                  \
  ((size) == sizeof(word) - 1 && !memcmp(text, word, sizeof(word) - 1))

static inline Slot slot_of_key(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TSTRING) return OTHERS;
  size_t size;
  const char *key = lua_tolstring(L, index, &size);
  if (IS_TEXT(key, size, "path")) return PATH;
  if (IS_TEXT(key, size, "headers")) return HEADERS;
  if (IS_TEXT(key, size, "method")) return METHOD;
  if (IS_TEXT(key, size, "target")) return TARGET;
  if (IS_TEXT(key, size, "params")) return PARAMS;
  if (IS_TEXT(key, size, "query")) return QUERY;
  if (IS_TEXT(key, size, "body")) return BODY;
  return IS_TEXT(key, size, "peer") ? PEER : OTHERS;
}

static void push_span(lua_State *L, const Request *request, Span span) {
  lua_pushlstring(L, request->data + span.start, span.size);
}

/* Pushes the first value of a field. The metatable's `make_*` functions make those that are not
 * hot. [-0, +1, e] */
static void make_field(lua_State *L, const Request *request, Slot slot) {
  const Head *head = request->head;
  if (slot == METHOD || slot == TARGET) {
    push_span(L, request, slot == METHOD ? head->method : head->target);
  } else if (slot == PATH && head->path.size == 0) {
    lua_pushliteral(L, "/");
  } else if (slot == PATH) {
    escape_push_decoded(L, request->data + head->path.start, head->path.size, false);
  } else if (slot == HEADERS) {
    fields_push(L, head, request->data, FIELD_CACHE);
  } else if (slot == QUERY) {
    luaL_getmetafield(L, 1, "make_query");
    push_span(L, request, head->query);
    lua_call(L, 1, 1);
  } else if (slot == BODY || slot == PEER) {
    luaL_getmetafield(L, 1, slot == BODY ? "make_body" : "make_peer");
    lua_getiuservalue(L, 1, CONNECTION);
    lua_pushvalue(L, 1);
    lua_call(L, 2, 1);
  } else {
    lua_pushnil(L);
  }
}

/* request_index(request, key) */
static int request_index(lua_State *L) {
  const Request *request = check_request(L, 1);
  Slot slot = slot_of_key(L, 2);
  bool is_nil = lua_getiuservalue(L, 1, (int)slot) == LUA_TNIL;
  if (slot == OTHERS && !is_nil) {
    lua_pushvalue(L, 2);
    lua_rawget(L, -2);
  } else if (slot != OTHERS && is_nil) {
    make_field(L, request, slot);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, 1, (int)slot);
  }
  return 1;
}

/* request_newindex(request, key, value) */
static int request_newindex(lua_State *L) {
  check_request(L, 1);
  lua_settop(L, 3);
  Slot slot = slot_of_key(L, 2);
  if (slot != OTHERS) {
    lua_setiuservalue(L, 1, (int)slot);
    return 0;
  }
  if (lua_getiuservalue(L, 1, OTHERS) == LUA_TNIL) {
    lua_createtable(L, 0, 2);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, 1, OTHERS);
  }
  lua_pushvalue(L, 2);
  lua_pushvalue(L, 3);
  lua_rawset(L, -3);
  return 0;
}

void request_push_line(lua_State *L, int index) {
  const Request *request = test_request(L, index);
  if (!request) {
    lua_getfield(L, index, "method");
    lua_getfield(L, index, "target");
    return;
  }
  for (Slot slot = METHOD; slot <= TARGET; slot++) {
    if (lua_getiuservalue(L, index, (int)slot) != LUA_TNIL) continue;
    lua_pop(L, 1);
    make_field(L, request, slot);
  }
}

void request_set_params(lua_State *L, int index) {
  if (test_request(L, index))
    lua_setiuservalue(L, index, PARAMS);
  else
    lua_setfield(L, index, "params");
}

/* [-0, +1, m] */
static void push_request(lua_State *L, const Head *head, const char *data) {
  size_t head_size = offsetof(Head, fields) + head->field_count * sizeof(Field);
  Request *request = lua_newuserdatauv(L, sizeof *request + head_size + head->size, CONNECTION);
  char *copy = (char *)(request + 1);
  *request =
      (Request){.tag = &request_tag,
                .facts = {.is_head = IS_TEXT(data + head->method.start, head->method.size, "HEAD"),
                          .is_1_0 = head->minor == 0,
                          .keep_alive = head->keep_alive,
                          .upgrade = head->upgrade && head->length == 0},
                .head = memcpy(copy, head, head_size),
                .data = memcpy(copy + head_size, data, head->size)};
}

/* take_request(stream, metatable, connection, max_head, progress) takes a buffered head. It gives
 *   the request, and if that has a body, its length or "chunked" and whether 100 is expected;
 *   nil, a promise of more input, and if a head has begun, the progress for the next call; or
 *   false, a status and the reason to refuse it. */
static int take_request(lua_State *L) {
  const evloop_StreamApi *streams = streams_of(L);
  evloop_Stream *stream = streams->check(L, 1);
  evloop_Bytes input = streams->peek(stream);
  /* Some clients send an empty line after a body. */
  if (input.size == 0 || IS_TEXT(input.data, input.size, "\r\n")) {
    if (input.size > 0) streams->consume(stream, input.size);
    lua_pushnil(L);
    streams->wait(L, 1, 1);
    return 2;
  }
  luaL_checktype(L, 2, LUA_TTABLE);
  Head head;
  HeadResult result = head_parse_request(&head, input.data, input.size,
                                         (size_t)luaL_checkinteger(L, 4), lua_tointeger(L, 5));
  if (result == HEAD_MORE) {
    lua_pushnil(L);
    streams->wait(L, 1, input.size + 1);
    lua_pushinteger(L, head.progress);
    return 3;
  }
  if (result == HEAD_BAD) {
    lua_pushboolean(L, false);
    lua_pushinteger(L, head.status);
    lua_pushstring(L, head.error);
    return 3;
  }
  push_request(L, &head, input.data);
  streams->consume(stream, head.size);
  lua_pushvalue(L, 2);
  lua_setmetatable(L, -2);
  lua_pushvalue(L, 3);
  lua_setiuservalue(L, -2, CONNECTION);
  if (head.length == 0) return 1;
  push_length(L, head.length);
  lua_pushboolean(L, head.expect);
  return 3;
}

const luaL_Reg request_functions[] = {{"take_request", take_request},
                                      {"request_index", request_index},
                                      {"request_newindex", request_newindex},
                                      {NULL, NULL}};
