#include "reactor/timers.h"

#include "platform/array.h"

#include <stdlib.h>

#define WAYS 4

static inline bool before(const TimerEntry *a, const TimerEntry *b) {
  if (RARELY(a->deadline == b->deadline))
    return (int32_t)(a->timer->sequence - b->timer->sequence) < 0;
  return a->deadline < b->deadline;
}

static inline void put(Timers *timers, size_t index, TimerEntry entry) {
  timers->heap[index] = entry;
  entry.timer->place = (uint32_t)index + 1;
}

static void sift_up(Timers *timers, size_t hole, TimerEntry entry) {
  while (hole > 0) {
    size_t parent = (hole - 1) / WAYS;
    if (!before(&entry, &timers->heap[parent])) break;
    put(timers, hole, timers->heap[parent]);
    hole = parent;
  }
  put(timers, hole, entry);
}

/* Moves a hole to the bottom. What fills it came from there, so it seldom has far to climb. */
static size_t sink(Timers *timers, size_t hole) {
  const TimerEntry *heap = timers->heap;
  for (size_t first; (first = hole * WAYS + 1) < timers->count;) {
    size_t end = first + WAYS < timers->count ? first + WAYS : timers->count;
    size_t least = first;
    for (size_t child = first + 1; child < end; child++)
      least = before(&heap[child], &heap[least]) ? child : least;
    put(timers, hole, heap[least]);
    hole = least;
  }
  return hole;
}

bool timers_add(Timers *timers, Timer *timer) {
  if (!ARRAY_RESERVE(timers->heap, timers->capacity, timers->count + 1)) return false;
  timer->sequence = timers->sequence++;
  sift_up(timers, timers->count++, (TimerEntry){timer->deadline, timer});
  return true;
}

void timers_remove(Timers *timers, Timer *timer) {
  if (!timer_running(timer)) return;
  size_t hole = timer->place - 1;
  timer->place = 0;
  TimerEntry last = timers->heap[--timers->count];
  if (hole < timers->count) sift_up(timers, sink(timers, hole), last);
}

Timer *timers_take_due(Timers *timers, Nanos now) {
  if (timers_next(timers) > now) return NULL;
  Timer *timer = timers->heap[0].timer;
  timers_remove(timers, timer);
  return timer;
}

size_t timers_peek_due(const Timers *timers, Nanos now, Timer **due) {
  size_t places[MOST_PEEKED], count = 0;
  if (timers_next(timers) <= now) places[count++] = 0;
  for (size_t i = 0; i < count; i++) {
    due[i] = timers->heap[places[i]].timer;
    size_t first = places[i] * WAYS + 1;
    for (size_t child = first; child < first + WAYS && child < timers->count; child++)
      if (timers->heap[child].deadline <= now && count < MOST_PEEKED) places[count++] = child;
  }
  return count;
}

void timers_free(Timers *timers) {
  free(timers->heap);
  *timers = (Timers){0};
}
