/* How main code lets the loop advance: a blocking await, run and step. */
#ifndef EVLOOP_SCHEDULER_CORE_BLOCKING_H
#define EVLOOP_SCHEDULER_CORE_BLOCKING_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* Main code that is blocked. It lives on that code's C stack. */
typedef struct Blocker {
  Promise promise; /* only there to own the waiter */
  Waiter waiter;   /* `on` is NULL for a `run` without a function */
  bool until_idle; /* it is a `run` */
  lua_Hook hook;   /* the foreign hook that it has let run */
  bool has_looked; /* for the driver: whether it has polled, and the loop's `resumes` then */
  unsigned resumes;
} Blocker;

/* Whether the blocked call has its result, or never will. L needs a few free slots. */
bool blocker_over(lua_State *L, const Loop *loop, const Blocker *blocker);

/* The scheduler's own way to block: it takes turns. While the loop thread runs, it takes only
 * those that need no sleep. */
int blocking_take_turns(lua_State *L, Loop *loop, Blocker *blocker);

/* Awaits the promise at index 1, outside any task. */
int blocking_await(lua_State *L, Loop *loop, Promise *promise);

/* One turn that does not sleep. Raises if the loop is running already. */
void blocking_step(lua_State *L, Loop *loop, Nanos budget);

/* Whether a lookout vouches that a step would find nothing to do. */
bool blocking_can_skip_step(const Loop *loop);

/* The call hook that somebody has set on the main coroutine, as `lua` does for Ctrl-C, or NULL. */
lua_Hook blocking_foreign_hook(const Loop *loop);

extern const luaL_Reg blocking_functions[];

END_INTERNAL

#endif
