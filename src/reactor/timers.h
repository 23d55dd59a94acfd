/* Timers, in a four-way heap. Those with the same deadline come out in the order they went in. */
#ifndef EVLOOP_REACTOR_TIMERS_H
#define EVLOOP_REACTOR_TIMERS_H

#include "platform/clock.h"

BEGIN_INTERNAL

/* Callbacks of the reactor get the loop that drives it, and know nothing else of it. */
struct Loop;

typedef struct Timer {
  Nanos deadline;
  void (*fire)(struct Loop *loop, struct Timer *timer);
  uint32_t place; /* in the heap, from 1; 0 while the timer is not in it */
  uint32_t sequence;
} Timer;

typedef struct TimerEntry {
  Nanos deadline; /* a copy, so that comparing touches no timer */
  Timer *timer;
} TimerEntry;

typedef struct Timers {
  TimerEntry *heap;
  size_t count, capacity;
  uint32_t sequence;
} Timers;

/* Returns false if there is no memory. */
bool timers_add(Timers *timers, Timer *timer);

/* Does nothing if the timer is not in the heap. */
void timers_remove(Timers *timers, Timer *timer);

/* Removes and returns the first timer, if it is due. */
Timer *timers_take_due(Timers *timers, Nanos now);

#define MOST_PEEKED 512

/* Lists up to MOST_PEEKED timers that are due, in no order, and leaves them in the heap. */
size_t timers_peek_due(const Timers *timers, Nanos now, Timer **due);

void timers_free(Timers *timers);

static inline bool timer_running(const Timer *timer) { return timer->place != 0; }

static inline Nanos timers_next(const Timers *timers) {
  return timers->count ? timers->heap[0].deadline : NEVER;
}

END_INTERNAL

#endif
