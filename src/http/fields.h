/* Converts between the fields of a head and a Lua table of headers, for requests and responses. */
#ifndef EVLOOP_HTTP_FIELDS_H
#define EVLOOP_HTTP_FIELDS_H

#include <string.h>

#include <lua.h>

#include "head.h"

#pragma GCC visibility push(hidden)

/* Pushes a cache of the strings that heads have in common. [-0, +1, m] */
void fields_push_cache(lua_State *L);

/* Pushes a table of the fields of a head that was parsed from `data`. Names are in lower case.
 * Repeats are joined by ", ", or by "; " for cookie; set-cookie is always a list. `cache` is an
 * absolute index or a pseudo-index. [-0, +1, m] */
void fields_push(lua_State *L, const Head *head, const char *data, int cache);

/* The bytes of a head that is being written. Unlike a luaL_Buffer, it leaves the top of the stack
 * free for use. What outgrows `initial` lives in a userdata, so an error leaks nothing. */
typedef struct Buffer {
  char *data;
  size_t size, capacity;
  lua_State *L;
  int slot;
  char initial[2048];
} Buffer;

/* Pushes the buffer's slot, which must stay where it is while the buffer is used. [-0, +1, -] */
void buffer_init(lua_State *L, Buffer *buffer);

/* Makes room for `size` more bytes. [-0, +0, m] */
void buffer_grow(Buffer *buffer, size_t size);

/* Adds `size` bytes for the caller to fill. [-0, +0, m] */
static inline char *buffer_extend(Buffer *buffer, size_t size) {
  if (size > buffer->capacity - buffer->size) buffer_grow(buffer, size);
  buffer->size += size;
  return buffer->data + buffer->size - size;
}

static inline void buffer_add(Buffer *buffer, const char *data, size_t size) {
  memcpy(buffer_extend(buffer, size), data, size);
}

#define buffer_add_literal(buffer, text) buffer_add(buffer, "" text, sizeof(text) - 1)

/* Adds a number in decimal. [-0, +0, m] */
void buffer_add_count(Buffer *buffer, uint64_t count);

/* The fields that frame a message or concern only its connection. The library writes them. */
#define OWN_FIELDS                                                                                 \
  (FIELD_BIT(FIELD_CONNECTION) | FIELD_BIT(FIELD_CONTENT_LENGTH) | FIELD_BIT(FIELD_KEEP_ALIVE) |   \
   FIELD_BIT(FIELD_TRANSFER_ENCODING))

/* What fields_write met, whether it wrote it or left it out. */
typedef struct FieldsMet {
  unsigned kinds; /* A set of FIELD_BIT. */
  int64_t length; /* The value of content-length, or -1. */
  bool close;     /* Connection has "close". */
  bool upgrade;   /* Connection has "upgrade". */
} FieldsMet;

/* Adds a line for each header of the table at `index`, which may also be nil, but no blank line.
 * A value is a string, a number, or a list of those, which gives a line for each; cookies share
 * one. The kinds in the set `omit` are checked, but left out. Raises for a bad name, a value of
 * another type or with a control byte, a content-length that is not one count, and a second host.
 * [-0, +0, e] */
FieldsMet fields_write(lua_State *L, int index, Buffer *buffer, unsigned omit);

#pragma GCC visibility pop

#endif
