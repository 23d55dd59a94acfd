/* The turn: the only place where tasks are resumed after a wait. */
#ifndef EVLOOP_SCHEDULER_CORE_TURN_H
#define EVLOOP_SCHEDULER_CORE_TURN_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

typedef struct Turn {
  Nanos sleep_until; /* how long it may wait for something to do */
  Nanos stop_at;     /* on the real clock; tasks that are still ready then are left for later */
  /* Optional. Says, after each turn, whether to take another; it may change the two times. That is
   * much cheaper than a new protected call. */
  bool (*again)(Loop *loop, struct Turn *turn);
  bool patient; /* main code is stepping, so virtual time may pass though the turn cannot sleep */
} Turn;

/* Takes a turn, protected, on the loop's own coroutine. Returns LUA_OK, or leaves an error (no
 * memory, or a fork) on that coroutine's stack. */
int turn_take(Loop *loop, Turn *turn);

/* The same for main code: the error is moved to L. */
int turn_take_for(lua_State *L, Loop *loop, Turn *turn);

static inline bool loop_busy(const Loop *loop) {
  return loop->ready || loop->yielded || loop->ticks || loop->deferred || loop->idlers ||
         loop->postponed_end;
}

/* When the next turn will have something to do. */
static inline Nanos turn_deadline(const Loop *loop) {
  return loop_busy(loop) ? AT_ONCE : reactor_deadline(&loop->reactor);
}

/* Tells that to the reactor's observer. */
static inline void turn_publish(Loop *loop) {
  reactor_publish(&loop->reactor, turn_deadline(loop));
}

static inline bool turn_is_due(const Loop *loop) {
  Nanos deadline = turn_deadline(loop);
  return deadline == AT_ONCE || (deadline <= clock_ceiling() && clock_left(deadline) == 0);
}

END_INTERNAL

#endif
