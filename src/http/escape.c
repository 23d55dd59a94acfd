#include "escape.h"

#include "binding.h"
#include "head.h"

#include <string.h>

static bool is_encoded(const char *text, size_t size, bool plus_is_space) {
  return memchr(text, '%', size) || (plus_is_space && memchr(text, '+', size));
}

void escape_push_decoded(lua_State *L, const char *text, size_t size, bool plus_is_space) {
  if (!is_encoded(text, size, plus_is_space)) {
    lua_pushlstring(L, text, size);
    return;
  }
  luaL_Buffer buffer;
  char *out = luaL_buffinitsize(L, &buffer, size);
  size_t used = 0;
  for (size_t at = 0; at < size; at++) {
    char byte = text[at];
    if (byte == '+' && plus_is_space) {
      byte = ' ';
    } else if (byte == '%' && size - at > 2) {
      int high = hex_value(text[at + 1]), low = hex_value(text[at + 2]);
      if (high >= 0 && low >= 0) {
        byte = (char)(high << 4 | low);
        at += 2;
      }
    }
    out[used++] = byte;
  }
  luaL_pushresultsize(&buffer, used);
}

/* unescape(text[, plus_is_space]) */
static int unescape(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  bool plus_is_space = lua_toboolean(L, 2);
  if (is_encoded(text, size, plus_is_space))
    escape_push_decoded(L, text, size, plus_is_space);
  else
    lua_settop(L, 1);
  return 1;
}

/* RFC 3986 calls these bytes unreserved. `isalnum` would depend on the locale. */
static bool is_unreserved(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte >= '0' && byte <= '9') || byte == '-' || byte == '.' || byte == '_' || byte == '~';
}

/* escape(text[, keep]) encodes every byte that is neither unreserved nor in `keep`. */
static int escape(lua_State *L) {
  static const char digits[] = "0123456789ABCDEF";
  size_t size, keep_size;
  const char *text = luaL_checklstring(L, 1, &size);
  const char *keep = luaL_optlstring(L, 2, "", &keep_size);
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  for (size_t at = 0; at < size; at++) {
    if (is_unreserved(text[at]) || memchr(keep, text[at], keep_size)) {
      luaL_addchar(&buffer, text[at]);
    } else {
      unsigned char byte = (unsigned char)text[at];
      char encoded[] = {'%', digits[byte >> 4], digits[byte & 15]};
      luaL_addlstring(&buffer, encoded, sizeof encoded);
    }
  }
  luaL_pushresult(&buffer);
  return 1;
}

const luaL_Reg escape_functions[] = {{"escape", escape}, {"unescape", unescape}, {NULL, NULL}};
