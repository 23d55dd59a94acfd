/* Resolving: settling a promise with values, or having it follow another promise. */
#ifndef EVLOOP_SCHEDULER_CORE_ADOPT_H
#define EVLOOP_SCHEDULER_CORE_ADOPT_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

extern const Kind follower_kind;

/* Makes the promise at the absolute `index` follow the promise on top, and pops that. */
void promise_adopt(lua_State *L, Loop *loop, Promise *promise, int index);

/* As promise_settle with FULFILLED, but a single value that is a promise is adopted. */
static inline void promise_resolve(lua_State *L, Loop *loop, Promise *promise, int index,
                                   int count) {
  if (UNLIKELY(count == 1 && promise_is_evident(L, loop, -1)))
    promise_adopt(L, loop, promise, index);
  else
    promise_settle(L, loop, promise, index, FULFILLED, count);
}

END_INTERNAL

#endif
