/* Says where a value is, within all that a message holds. It is only needed for errors, so nothing
 * is recorded on the way, and it searches instead. */
#ifndef EVLOOP_WORKER_SERIALIZE_PATH_H
#define EVLOOP_WORKER_SERIALIZE_PATH_H

#include "scheduler/task.h"

BEGIN_INTERNAL

/* Replaces a value with the value that it was reached from, and text such as ".files[3]". `objects`
 * is the absolute index of the message's list, of which the first `count` are searched. */
void path_find(lua_State *L, int objects, lua_Integer count);

END_INTERNAL

#endif
