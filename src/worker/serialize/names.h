/* Loaded modules, and the code in their fields, cross between states by name. */
#ifndef EVLOOP_WORKER_SERIALIZE_NAMES_H
#define EVLOOP_WORKER_SERIALIZE_NAMES_H

#include "scheduler/task.h"

BEGIN_INTERNAL

/* Pushes the table from such values to their names, as { module, field }. It is built again if the
 * loaded modules have changed, or if `afresh`. */
void names_push(lua_State *L, Loop *loop, bool afresh);

/* Replaces a module's name and a field's, or nil, with the value. Raises if there is none. */
void names_resolve(lua_State *L);

END_INTERNAL

#endif
