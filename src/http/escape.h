/* Percent-encoding, as in URLs and forms. */
#ifndef EVLOOP_HTTP_ESCAPE_H
#define EVLOOP_HTTP_ESCAPE_H

#include <lauxlib.h>
#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Pushes the decoded text. A "%" without two hex digits stands for itself, as it does in a
 * browser. [-0, +1, m] */
void escape_push_decoded(lua_State *L, const char *text, size_t size, bool plus_is_space);

#pragma GCC visibility pop

#endif
