/* Promises as Lua code sees them: the metatable, the methods and the plain promise. */
#ifndef EVLOOP_SCHEDULER_CORE_PROMISE_API_H
#define EVLOOP_SCHEDULER_CORE_PROMISE_API_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

void promise_api_init(lua_State *L, Loop *loop);

/* Pushes a promise that nothing but a call settles. */
Promise *promise_new_plain(lua_State *L, Loop *loop);

/* Replaces a value with a promise that is FULFILLED or REJECTED with it. */
void promise_wrap(lua_State *L, Loop *loop, unsigned state);

extern const luaL_Reg promise_functions[];

END_INTERNAL

#endif
