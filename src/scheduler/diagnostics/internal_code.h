/* Telling evloop's code from its user's. Tracebacks leave it out, and no safe point falls in it. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_INTERNAL_CODE_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_INTERNAL_CODE_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* Whether the function at `index` is one of the module's C functions. */
bool is_internal_function(lua_State *L, const Loop *loop, int index);

/* Whether a frame, with its "S" fields filled in, runs evloop's own Lua code. */
bool is_internal_source(lua_State *L, const Loop *loop, const lua_Debug *frame);

extern const luaL_Reg internal_code_functions[];

END_INTERNAL

#endif
