/* A four-way heap of timers. Those with the same deadline come out in the order of `sequence`. */
#ifndef EVLOOP_REACTOR_TIMER_HEAP_H
#define EVLOOP_REACTOR_TIMER_HEAP_H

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

/* There must be room. */
void heap_add(TimerHeap *heap, Timer *timer);
void heap_remove(TimerHeap *heap, Timer *timer);

#define MAX_PEEKED 1024

/* Lists up to MAX_PEEKED timers that are due, in no order, and leaves them in the heap. */
size_t heap_peek_due(const TimerHeap *heap, Nanos now, Timer **due);

END_INTERNAL

#endif
