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

#pragma GCC visibility pop

#endif
