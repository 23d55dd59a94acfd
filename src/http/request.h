/* A request to the server: a userdata that holds a copy of its head, and makes a Lua value of a
 * part only when that is asked for. */
#ifndef EVLOOP_HTTP_REQUEST_H
#define EVLOOP_HTTP_REQUEST_H

#include <lua.h>

#include "head.h"

#pragma GCC visibility push(hidden)

/* What shapes the reply to a request. */
typedef struct RequestFacts {
  bool is_head;
  bool is_1_0;
  bool keep_alive;
  bool upgrade;
} RequestFacts;

/* Raises unless the argument is a request. */
RequestFacts request_facts(lua_State *L, int argument);

/* The next two spare a request its metamethods, and also take a table that stands in for one. The
 * index is absolute. */

/* Pushes the fields `method` and `target`. [-0, +2, e] */
void request_push_line(lua_State *L, int index);

/* Sets the field `params`. [-1, +0, e] */
void request_set_params(lua_State *L, int index);

#pragma GCC visibility pop

#endif
