/* await, and shield. */
#ifndef EVLOOP_SCHEDULER_CORE_AWAIT_H
#define EVLOOP_SCHEDULER_CORE_AWAIT_H

#include "scheduler/core/task.h"

BEGIN_INTERNAL

void await_init(lua_State *L, Loop *loop);

/* The Lua function `await`. */
int await_value(lua_State *L);

/* Awaits the promise at index 1. Use as `return await_promise(...)`, in a function
 * that has the loop as its upvalue. */
int await_promise(lua_State *L, Loop *loop, Promise *promise);

/* Returns the values of the settled promise at index 1, or raises its error. */
int await_deliver(lua_State *L, Loop *loop, Promise *promise);

/* For a __close metamethod that has begun to close its object: the stack holds the promise of that,
 * and then the error that is unwinding, or nil. Waits for the promise, shielded, wherever waiting
 * is possible. A failure is raised unless it has been seen already or would replace that error. Use
 * as `return await_closing(...)`. */
int await_closing(lua_State *L, Loop *loop);

/* Whether `await` on L would suspend the running task. */
static inline bool await_suspends(lua_State *L, const Loop *loop) {
  return L == loop->leaf && lua_isyieldable(L);
}

/* For the continuation of a yield made on a task's behalf: whether the scheduler has resumed it.
 * If not, the misuse has been reported, and the continuation must yield again. */
bool await_resumed_properly(lua_State *L, Loop *loop);

extern const luaL_Reg await_functions[];

END_INTERNAL

#endif
