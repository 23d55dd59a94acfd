/* Finding and listing everything that is pending. The anchors already know it all, so nothing is
 * recorded for this on the way. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_PENDING_LIST_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_PENDING_LIST_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* Pushes a list of every anchored, pending promise, oldest first. */
void pending_list_push(lua_State *L, Loop *loop);

/* Replaces a list of promises with one that has the oldest first. */
void pending_list_sort(lua_State *L);

/* Pushes a name such as "timer 0x5581c0". */
const char *pending_list_push_name(lua_State *L, const Promise *promise);

/* Pushes the line that describes the promise at `index`. */
void pending_list_push_line(lua_State *L, Loop *loop, int index);

/* Pushes the lines for up to `most` pending promises, each after a newline. */
void pending_list_push_listing(lua_State *L, Loop *loop, lua_Integer most);

END_INTERNAL

#endif
