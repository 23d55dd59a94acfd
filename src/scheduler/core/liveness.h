/* What keeps the loop alive: tasks that are ready, and operations that the reactor will settle.
 * An unref'd promise is *weak*, and so is what is waited for only on its behalf. Weak ones keep
 * nothing alive. */
#ifndef EVLOOP_SCHEDULER_CORE_LIVENESS_H
#define EVLOOP_SCHEDULER_CORE_LIVENESS_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* Whether the reactor will settle this promise. */
static inline bool promise_active(const Promise *promise) {
  return promise_pending(promise) &&
         (promise->flags & UNDER_WAY || (promise->flags & EXTERNAL && promise->waiters));
}

/* Brings the loop's count up to date with the promise's flags and waiters. */
static inline void liveness_count(Loop *loop, Promise *promise) {
  bool counts = promise_active(promise) && !(promise->flags & WEAK);
  if (counts == ((promise->flags & COUNTED) != 0)) return;
  promise->flags ^= COUNTED;
  size_t change = counts ? 1 : (size_t)-1;
  loop->alive += change;
  if (!(promise->flags & CLOCKED)) loop->outstanding += change;
}

/* The reverse of liveness_joined, for a waiter that has just left. */
void liveness_left(lua_State *L, Loop *loop, const Waiter *waiter);

/* Unrefs the promise at `index`. */
void liveness_unref(lua_State *L, Loop *loop, int index);

bool loop_alive(const Loop *loop);

/* Whether a pending promise depends on anything that can still happen, weak or not. */
bool liveness_reaches(lua_State *L, Promise *promise);

END_INTERNAL

#endif
