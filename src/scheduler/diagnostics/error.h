/* Error objects: tables with a `code` and a `message`, that also read as their message. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_ERROR_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_ERROR_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

void error_init(lua_State *L, Loop *loop);

/* The format is lua_pushfstring's. */
void error_push(lua_State *L, const Loop *loop, const char *code, const char *format, ...);

/* Pushes an error such as "open x.txt: No such file or directory", whose code is "ENOENT". */
void error_push_errno(lua_State *L, const Loop *loop, int error, const char *action);

/* Raises such an error. */
int raise_errno(lua_State *L, const Loop *loop, int error, const char *action);

bool error_is_cancellation(lua_State *L, const Loop *loop, int index);

/* Pushes any error value as text, even one whose __tostring fails. */
const char *error_push_text(lua_State *L, int index);

/* Raises Lua's own memory error. */
_Noreturn void raise_no_memory(lua_State *L);

extern const luaL_Reg error_functions[];

END_INTERNAL

#endif
