/* The running timers. Those with the same deadline come out in the order they went in.
 *
 * A large heap costs a cache miss at each level. So once there are many timers, those that are not
 * near go unsorted into *buckets*, by deadline. Each bucket has one placeholder in the heap, which
 * is earlier than all its timers, and they take its place when it reaches the top. */
#ifndef EVLOOP_REACTOR_TIMERS_H
#define EVLOOP_REACTOR_TIMERS_H

#include "reactor/timer_heap.h"

BEGIN_INTERNAL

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

/* Lists up to MAX_PEEKED timers that are due or nearly so, in no order, and leaves them running.
 */
size_t timers_peek_due(const Timers *timers, Nanos now, Timer **due);

void timers_free(Timers *timers);

static inline bool timer_running(const Timer *timer) { return timer->place != 0; }

static inline Nanos timers_next(const Timers *timers) {
  return atomic_load_explicit(&timers->next, memory_order_relaxed);
}

END_INTERNAL

#endif
