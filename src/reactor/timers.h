/* The running timers, in a four-way heap. Those with the same deadline keep their order.
 *
 * A large heap costs a cache miss at each level. So once there are many timers, those that are not
 * near go unsorted into *buckets*, by deadline. Each bucket has one placeholder in the heap, which
 * is earlier than all its timers, and they take its place when it reaches the top. */
#ifndef EVLOOP_REACTOR_TIMERS_H
#define EVLOOP_REACTOR_TIMERS_H

#include "platform/clock.h"

BEGIN_INTERNAL

/* Callbacks of the reactor get the loop that drives it, and know nothing else of it. */
struct Loop;

typedef struct Timer {
  Nanos deadline;
  void (*fire)(struct Loop *loop, struct Timer *timer);
  uint32_t place; /* in the heap, from 1; 0 while the timer is not running */
  uint64_t sequence;
} Timer;

typedef struct TimerEntry {
  Nanos deadline; /* a copy, so that comparing touches no timer */
  Timer *timer;
} TimerEntry;

typedef struct TimerHeap {
  TimerEntry *entries;
  size_t count, capacity;
} TimerHeap;

typedef struct Timers {
  TimerHeap heap; /* its top is never a placeholder, and it has room for every timer */
  struct Bucket *buckets;
  size_t count;
  _Atomic Nanos next; /* the first deadline, or NEVER; any thread may read it */
  uint64_t sequence;
} Timers;

/* Returns false if there is no memory. */
bool timers_add(Timers *timers, Timer *timer);

/* Does nothing if the timer is not running. */
void timers_remove(Timers *timers, Timer *timer);

/* Removes and returns the first timer, if it is due. */
Timer *timers_take_due(Timers *timers, Nanos now);

void timers_free(Timers *timers);

static inline bool timer_running(const Timer *timer) { return timer->place != 0; }

static inline Nanos timers_next(const Timers *timers) {
  return atomic_load_explicit(&timers->next, memory_order_relaxed);
}

END_INTERNAL

#endif
