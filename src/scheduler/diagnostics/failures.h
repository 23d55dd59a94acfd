/* Failures that nobody has observed, and their reports. Nothing here waits for the collector. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_FAILURES_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_FAILURES_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* The promise at the absolute `index` has just been rejected. */
void failure_occurred(lua_State *L, Loop *loop, Promise *promise, int index);

/* Takes it off the failures to report. */
void failure_forget(lua_State *L, Loop *loop, Promise *promise, int index);

/* Somebody will see how the promise at `index` ends, or has ended. */
static inline void failure_observe(lua_State *L, Loop *loop, Promise *promise, int index) {
  promise->flags |= OBSERVED;
  promise_claim(promise);
  if (UNLIKELY(promise->flags & UNOBSERVED)) failure_forget(L, loop, promise, index);
}

/* Pops an error and, above it, a traceback, and hands them to on_error or to stderr. */
void failure_report(lua_State *L, Loop *loop);

/* Reports every failure that is still unobserved. */
void failures_report_all(lua_State *L, Loop *loop);

/* The same, but it never raises. */
void failures_report_at_end(lua_State *L, Loop *loop);

extern const luaL_Reg failure_functions[];

END_INTERNAL

#endif
