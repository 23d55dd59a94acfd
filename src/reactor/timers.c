#include "reactor/timers.h"

#include "platform/array.h"

#include <stdlib.h>

#define WAYS 4
#define MIN_TIMERS_FOR_BUCKETS 1024

/* A bucket is a sixteenth as wide as it is far from the first timer, and at least 2^18 ns. */
#define WIDTH_SHIFT 4
#define MIN_WIDTH ((Nanos)1 << 18)

/* The `place` of a timer in a bucket is this flag, its index there, and the bucket's number. */
#define IN_BUCKET ((uint32_t)1 << 31)
#define BUCKET_BITS 8
#define BUCKETS (1 << BUCKET_BITS)
#define MAX_BUCKET_SIZE (IN_BUCKET >> BUCKET_BITS)

/* An empty bucket keeps room for no more than this. */
#define SPARE_ROOM 64

typedef struct Bucket {
  Timer placeholder; /* it is in the heap while the bucket has timers */
  Timer **timers;
  size_t count, capacity;
} Bucket;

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

/* There must be room. */
static void heap_add(TimerHeap *heap, Timer *timer) {
  sift_up(heap, heap->count++, (TimerEntry){timer->deadline, timer});
}

static void heap_remove(TimerHeap *heap, Timer *timer) {
  size_t hole = timer->place - 1;
  timer->place = 0;
  TimerEntry last = heap->entries[--heap->count];
  if (hole < heap->count) sift_up(heap, sink(heap, hole), last);
}

/* The bucket whose placeholder this is, or NULL. It does not touch the timer. */
static Bucket *bucket_of(const Timers *timers, Timer *timer) {
  bool is_placeholder =
      timers->buckets && (uintptr_t)timer - (uintptr_t)timers->buckets < BUCKETS * sizeof(Bucket);
  return is_placeholder ? CONTAINER_OF(timer, Bucket, placeholder) : NULL;
}

static Nanos bucket_start(const Timers *timers, Nanos deadline) {
  Nanos width = MIN_WIDTH;
  while (width < (deadline - timers_next(timers)) >> (WIDTH_SHIFT + 1)) width *= 2;
  return deadline & ~(width - 1);
}

/* Returns false if the timer must go into the heap after all. */
static bool add_to_bucket(Timers *timers, Timer *timer) {
  Nanos just_before = bucket_start(timers, timer->deadline) - 1;
  if (just_before <= timers_next(timers)) return false;
  if (!timers->buckets && !(timers->buckets = calloc(BUCKETS, sizeof(Bucket)))) return false;
  uint32_t number = (uint32_t)((uint64_t)just_before * 0x9E3779B97F4A7C15 >> (64 - BUCKET_BITS));
  Bucket *bucket = &timers->buckets[number];
  if (bucket->count && bucket->placeholder.deadline != just_before) return false;
  if (bucket->count == MAX_BUCKET_SIZE ||
      !ARRAY_RESERVE(bucket->timers, bucket->capacity, bucket->count + 1))
    return false;
  bucket->placeholder.deadline = just_before;
  if (!bucket->count) heap_add(&timers->heap, &bucket->placeholder);
  timer->place = IN_BUCKET | (uint32_t)bucket->count << BUCKET_BITS | number;
  bucket->timers[bucket->count++] = timer;
  return true;
}

static void empty_into_heap(Timers *timers, Bucket *bucket) {
  for (size_t i = 0; i < bucket->count; i++) PREFETCH(bucket->timers[i]);
  heap_remove(&timers->heap, &bucket->placeholder);
  for (size_t i = 0; i < bucket->count; i++) heap_add(&timers->heap, bucket->timers[i]);
  bucket->count = 0;
  if (bucket->capacity <= SPARE_ROOM) return;
  free(bucket->timers);
  *bucket = (Bucket){0};
}

static void remove_from_bucket(Timers *timers, Timer *timer) {
  Bucket *bucket = &timers->buckets[timer->place % BUCKETS];
  Timer *last = bucket->timers[--bucket->count];
  bucket->timers[(timer->place & ~IN_BUCKET) >> BUCKET_BITS] = last;
  last->place = timer->place;
  timer->place = 0;
  if (!bucket->count) empty_into_heap(timers, bucket);
}

static void note_next(Timers *timers) {
  Nanos next = timers->count ? timers->heap.entries[0].deadline : NEVER;
  atomic_store_explicit(&timers->next, next, memory_order_relaxed);
}

bool timers_add(Timers *timers, Timer *timer) {
  TimerHeap *heap = &timers->heap;
  if (!ARRAY_RESERVE(heap->entries, heap->capacity, timers->count + 1)) return false;
  timer->sequence = timers->sequence++;
  if (timers->count < MIN_TIMERS_FOR_BUCKETS || !add_to_bucket(timers, timer))
    heap_add(heap, timer);
  timers->count++;
  note_next(timers);
  return true;
}

void timers_remove(Timers *timers, Timer *timer) {
  if (!timer_running(timer)) return;
  if (timer->place & IN_BUCKET)
    remove_from_bucket(timers, timer);
  else
    heap_remove(&timers->heap, timer);
  timers->count--;
  for (Bucket *bucket;
       timers->count && (bucket = bucket_of(timers, timers->heap.entries[0].timer));)
    empty_into_heap(timers, bucket);
  note_next(timers);
}

Timer *timers_take_due(Timers *timers, Nanos now) {
  if (timers_next(timers) > now) return NULL;
  Timer *timer = timers->heap.entries[0].timer;
  timers_remove(timers, timer);
  return timer;
}

void timers_free(Timers *timers) {
  for (size_t i = 0; timers->buckets && i < BUCKETS; i++) free(timers->buckets[i].timers);
  free(timers->buckets);
  free(timers->heap.entries);
  *timers = (Timers){.next = NEVER};
}
