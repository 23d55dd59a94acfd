/* `lua` prints an uncaught error object by its __tostring alone, which would not say where the
 * script ended. So when such a message handler asks, the text gets a traceback. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_UNCAUGHT_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_UNCAUGHT_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* For __tostring, with the message on top: leaves the result there. `no_handler` is a function that
 * asks for other reasons. */
void uncaught_add_traceback(lua_State *L, Loop *loop, lua_CFunction no_handler);

END_INTERNAL

#endif
