#include "reactor/timer_heap.h"

#define WAYS 4

static inline bool before(const TimerEntry *a, const TimerEntry *b) {
  if (UNLIKELY(a->deadline == b->deadline)) return a->timer->sequence < b->timer->sequence;
  return a->deadline < b->deadline;
}

static inline void put(TimerHeap *heap, size_t index, TimerEntry entry) {
  heap->entries[index] = entry;
  entry.timer->place = (uint32_t)index + 1;
}

static void sift_up(TimerHeap *heap, size_t hole, TimerEntry entry) {
  while (hole > 0) {
    size_t parent = (hole - 1) / WAYS;
    if (!before(&entry, &heap->entries[parent])) break;
    put(heap, hole, heap->entries[parent]);
    hole = parent;
  }
  put(heap, hole, entry);
}

/* Moves a hole to the bottom. What fills it came from there, so it seldom has far to climb. */
static size_t sink(TimerHeap *heap, size_t hole) {
  const TimerEntry *entries = heap->entries;
  for (size_t first; (first = hole * WAYS + 1) < heap->count;) {
    size_t end = first + WAYS < heap->count ? first + WAYS : heap->count;
    size_t least = first;
    for (size_t child = first + 1; child < end; child++)
      least = before(&entries[child], &entries[least]) ? child : least;
    put(heap, hole, entries[least]);
    hole = least;
  }
  return hole;
}

void heap_add(TimerHeap *heap, Timer *timer) {
  sift_up(heap, heap->count++, (TimerEntry){timer->deadline, timer});
}

void heap_remove(TimerHeap *heap, Timer *timer) {
  size_t hole = timer->place - 1;
  timer->place = 0;
  TimerEntry last = heap->entries[--heap->count];
  if (hole < heap->count) sift_up(heap, sink(heap, hole), last);
}

size_t heap_peek_due(const TimerHeap *heap, Nanos now, Timer **due) {
  size_t places[MAX_PEEKED], count = 0;
  if (heap->count && heap->entries[0].deadline <= now) places[count++] = 0;
  for (size_t i = 0; i < count; i++) {
    due[i] = heap->entries[places[i]].timer;
    size_t first = places[i] * WAYS + 1;
    for (size_t child = first; child < first + WAYS && child < heap->count; child++)
      if (heap->entries[child].deadline <= now && count < MAX_PEEKED) places[count++] = child;
  }
  return count;
}
