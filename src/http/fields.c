#include "fields.h"

#include <lauxlib.h>

void buffer_init(lua_State *L, Buffer *buffer) {
  lua_pushnil(L);
  buffer->data = buffer->initial;
  buffer->size = 0;
  buffer->capacity = sizeof buffer->initial;
  buffer->L = L;
  buffer->slot = lua_gettop(L);
}

void buffer_grow(Buffer *buffer, size_t size) {
  lua_State *L = buffer->L;
  if (size > SIZE_MAX / 2 - buffer->size) luaL_error(L, "the head is too large");
  luaL_checkstack(L, 1, NULL);
  size_t capacity = (buffer->size + size) * 2;
  buffer->data = memcpy(lua_newuserdatauv(L, capacity, 0), buffer->data, buffer->size);
  buffer->capacity = capacity;
  lua_replace(L, buffer->slot);
}

void buffer_add_count(Buffer *buffer, uint64_t count) {
  size_t digits = 1;
  for (uint64_t rest = count / 10; rest > 0; rest /= 10) digits++;
  char *text = buffer_extend(buffer, digits);
  for (; digits-- > 0; count /= 10) text[digits] = (char)('0' + count % 10);
}

/* From a head to a table. */

static inline void copy_lower(char *to, const char *name, size_t size) {
  for (size_t i = 0; i < size; i++) to[i] = head_token_lower[(unsigned char)name[i]];
}

static void push_name(lua_State *L, const Field *field, const char *data) {
  const char *known = head_field_name(field->kind);
  size_t size = field->name.size;
  char lower[64];
  if (known) {
    lua_pushstring(L, known);
  } else if (size <= sizeof lower) {
    copy_lower(lower, data + field->name.start, size);
    lua_pushlstring(L, lower, size);
  } else {
    luaL_Buffer text;
    copy_lower(luaL_buffinitsize(L, &text, size), data + field->name.start, size);
    luaL_pushresultsize(&text, size);
  }
}

/* Each line break becomes one space, with the white space around it. */
static void push_unfolded(lua_State *L, const char *value, size_t size) {
  luaL_Buffer text;
  char *unfolded = luaL_buffinitsize(L, &text, size);
  size_t count = 0;
  for (size_t i = 0; i < size;) {
    if (value[i] != '\r' && value[i] != '\n') {
      unfolded[count++] = value[i++];
      continue;
    }
    while (count > 0 && strchr(" \t", unfolded[count - 1])) count--;
    while (i < size && strchr(" \t\r\n", value[i])) i++;
    unfolded[count++] = ' ';
  }
  luaL_pushresultsize(&text, count);
}

static inline void push_value(lua_State *L, const Field *field, const char *data) {
  if (field->folded)
    push_unfolded(L, data + field->value.start, field->value.size);
  else
    lua_pushlstring(L, data + field->value.start, field->value.size);
}

/* Pushes the value of a field, together with those that the table has under its name. The table
 * and the name are on top of the stack. [-0, +1, m] */
static void push_joined(lua_State *L, const Field *field, const char *data) {
  lua_pushvalue(L, -1);
  bool first = lua_rawget(L, -3) == LUA_TNIL;
  if (first) lua_pop(L, 1);
  if (field->kind == FIELD_SET_COOKIE) {
    if (first) lua_createtable(L, 1, 0);
    push_value(L, field, data);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    return;
  }
  if (!first) lua_pushstring(L, field->kind == FIELD_COOKIE ? "; " : ", ");
  push_value(L, field, data);
  if (!first) lua_concat(L, 3);
}

/* The cache. Most heads have the same names, and many of the same values, as the one before, and
 * comparing bytes costs far less than making a string. */

enum { CACHE_SIZE = 64, KIND_SLOTS = 16, MAX_CACHED_NAME = 32, MAX_CACHED_VALUE = 256 };

/* Its strings are the user values NAME_OF and VALUE_OF its slot. */
typedef struct CachedField {
  const char *value; /* NULL if there is none. */
  uint16_t value_size;
  uint8_t name_size; /* 0 while the slot is empty. */
  bool keeps_value;
  char name[MAX_CACHED_NAME]; /* In the letter case in which it came. */
} CachedField;

#define NAME_OF(slot) ((int)(slot)*2 + 1)
#define VALUE_OF(slot) ((int)(slot)*2 + 2)

_Static_assert((int)FIELD_USER_AGENT < KIND_SLOTS, "each kind needs a slot of its own");

void fields_push_cache(lua_State *L) {
  size_t size = CACHE_SIZE * sizeof(CachedField);
  memset(lua_newuserdatauv(L, size, CACHE_SIZE * 2), 0, size);
}

/* Equal names have the same slot, whatever their letter case. */
static inline unsigned slot_of(const Field *field, const char *data) {
  if (field->kind != FIELD_OTHER) return field->kind;
  const unsigned char *name = (const unsigned char *)data + field->name.start;
  unsigned size = field->name.size;
  unsigned hash = (name[0] | 0x20u) * 7 + (name[size - 1] | 0x20u) + size * 5;
  return KIND_SLOTS + hash % (CACHE_SIZE - KIND_SLOTS);
}

/* Only values that are no secret are kept: the time that a comparison takes could tell one client
 * about another's. */
static bool is_public(const char *name) {
  static const char *const names[] = {"accept",        "accept-encoding", "accept-language",
                                      "cache-control", "connection",      "content-type",
                                      "host",          "server",          "user-agent"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (!strcmp(name, names[i])) return true;
  return !strncmp(name, "sec-fetch-", 10) || !strncmp(name, "sec-ch-", 7);
}

/* Making a string may run a finaliser that uses the cache, so an entry is changed only after that.
 * Returns whether the entry is now that of this name. [-0, +1, m] */
static inline bool push_cached_name(lua_State *L, int cache, CachedField *entry, unsigned slot,
                                    const Field *field, const char *data) {
  const char *name = data + field->name.start;
  size_t size = field->name.size;
  if (field->kind != FIELD_OTHER ? entry->name_size > 0
                                 : size == entry->name_size && !memcmp(name, entry->name, size)) {
    lua_getiuservalue(L, cache, NAME_OF(slot));
    return true;
  }
  push_name(L, field, data);
  if (size == 0 || size > MAX_CACHED_NAME) return false;
  *entry = (CachedField){.name_size = (uint8_t)size, .keeps_value = is_public(lua_tostring(L, -1))};
  memcpy(entry->name, name, size);
  lua_pushvalue(L, -1);
  lua_setiuservalue(L, cache, NAME_OF(slot));
  return true;
}

/* [-0, +1, m] */
static inline void push_cached_value(lua_State *L, int cache, CachedField *entry, unsigned slot,
                                     const Field *field, const char *data) {
  const char *value = data + field->value.start;
  size_t size = field->value.size;
  if (entry->value && size == entry->value_size && !memcmp(value, entry->value, size)) {
    lua_getiuservalue(L, cache, VALUE_OF(slot));
    return;
  }
  entry->value = lua_pushlstring(L, value, size);
  entry->value_size = (uint16_t)size;
  lua_pushvalue(L, -1);
  lua_setiuservalue(L, cache, VALUE_OF(slot));
}

void fields_push(lua_State *L, const Head *head, const char *data, int cache) {
  CachedField *entries = lua_touserdata(L, cache);
  luaL_checkstack(L, 8, NULL);
  lua_createtable(L, 0, (int)head->field_count);
  uint64_t seen = FIELD_BIT(FIELD_SET_COOKIE); /* The slots of names that may be repeats. */
  for (const Field *field = head->fields; field < head->fields + head->field_count; field++) {
    unsigned slot = slot_of(field, data);
    CachedField *entry = &entries[slot];
    bool is_cached = push_cached_name(L, cache, entry, slot, field, data);
    if (seen >> slot & 1)
      push_joined(L, field, data);
    else if (is_cached && entry->keeps_value && !field->folded &&
             field->value.size <= MAX_CACHED_VALUE)
      push_cached_value(L, cache, entry, slot, field, data);
    else
      push_value(L, field, data);
    lua_rawset(L, -3);
    seen |= (uint64_t)1 << slot;
  }
}

/* From a table to a head. */

typedef struct Writer {
  lua_State *L;
  Buffer *buffer;
  unsigned omit;
  FieldsMet met;
  const char *name; /* Of the header that is being written. */
  size_t name_size;
  FieldKind kind;
} Writer;

static void note_value(Writer *writer, const char *value, size_t size) {
  FieldsMet *met = &writer->met;
  FieldKind kind = writer->kind;
  if ((kind == FIELD_HOST || kind == FIELD_CONTENT_LENGTH) && (met->kinds & FIELD_BIT(kind)))
    luaL_error(writer->L, "header '%s' is given more than once", writer->name);
  met->kinds |= FIELD_BIT(kind);
  if (kind == FIELD_CONTENT_LENGTH) {
    met->length = head_parse_length(value, size);
    if (met->length < 0)
      luaL_error(writer->L, "header '%s' must be a count of bytes, not '%s'", writer->name, value);
  } else if (kind == FIELD_CONNECTION) {
    met->close |= head_list_has(value, size, "close");
    met->upgrade |= head_list_has(value, size, "upgrade");
  }
}

/* Converts the value on top of the stack. A whole float, as from a division, gets no ".0". */
static const char *check_value(Writer *writer, int type, size_t *size) {
  lua_State *L = writer->L;
  if (type == LUA_TNUMBER) {
    int is_whole;
    lua_Integer whole = lua_tointegerx(L, -1, &is_whole);
    if (is_whole) {
      lua_pop(L, 1);
      lua_pushinteger(L, whole);
    }
  } else if (type != LUA_TSTRING) {
    luaL_error(L, "header '%s' must be a string, a number or a list of those, not a %s",
               writer->name, lua_typename(L, type));
  }
  const char *value = lua_tolstring(L, -1, size);
  if (!head_is_value(value, *size))
    luaL_error(L, "header '%s' has a line break or other control byte in its value", writer->name);
  return value;
}

/* Writes the value on top of the stack, on a new line or after the last cookie. [-1, +0, e] */
static void write_value(Writer *writer, int type, bool same_line) {
  Buffer *buffer = writer->buffer;
  size_t size;
  const char *value = check_value(writer, type, &size);
  note_value(writer, value, size);
  if (!(writer->omit & FIELD_BIT(writer->kind))) {
    size_t name_size = same_line ? 0 : writer->name_size;
    if (same_line) buffer->size -= 2;
    char *at = buffer_extend(buffer, name_size + size + 4);
    memcpy(at, writer->name, name_size);
    at += name_size;
    *at++ = same_line ? ';' : ':';
    *at++ = ' ';
    memcpy(at, value, size);
    at[size] = '\r';
    at[size + 1] = '\n';
  }
  lua_pop(writer->L, 1);
}

/* Writes the list on top of the stack. [-1, +0, e] */
static void write_list(Writer *writer) {
  lua_State *L = writer->L;
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) count++;
  for (lua_Integer i = 1; i <= count; i++) {
    int type = lua_rawgeti(L, -1, i);
    if (type == LUA_TNIL) luaL_error(L, "header '%s' is a table that is not a list", writer->name);
    write_value(writer, type, i > 1 && writer->kind == FIELD_COOKIE);
  }
  lua_pop(L, 1);
}

/* Takes the key that is beneath the top of the stack as the next name. */
static void check_name(Writer *writer) {
  lua_State *L = writer->L;
  if (lua_type(L, -2) != LUA_TSTRING)
    luaL_error(L, "a header's name must be a string, not a %s", luaL_typename(L, -2));
  writer->name = lua_tolstring(L, -2, &writer->name_size);
  if (!head_is_token(writer->name, writer->name_size)) {
    if (!head_is_value(writer->name, writer->name_size))
      luaL_error(L, "a header has a line break or other control byte in its name");
    luaL_error(L, "'%s' is not a valid header name", writer->name);
  }
  writer->kind = head_field_kind(writer->name, writer->name_size);
}

FieldsMet fields_write(lua_State *L, int index, Buffer *buffer, unsigned omit) {
  Writer writer = {.L = L, .buffer = buffer, .omit = omit, .met.length = -1};
  if (lua_type(L, index) != LUA_TTABLE) {
    if (lua_isnoneornil(L, index)) return writer.met;
    luaL_error(L, "headers must be a table, not a %s", luaL_typename(L, index));
  }
  index = lua_absindex(L, index);
  luaL_checkstack(L, 8, NULL);
  for (lua_pushnil(L); lua_next(L, index);) {
    check_name(&writer);
    int type = lua_type(L, -1);
    if (type == LUA_TTABLE)
      write_list(&writer);
    else
      write_value(&writer, type, false);
  }
  return writer.met;
}
