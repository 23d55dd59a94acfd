/* The one queue between threads: the inbox, the thread pool's calls and the workers' jobs. A
 * receiver tests the signal without the mutex, and may spin on it before it sleeps, because a
 * wake-up costs more than most items do. */
#ifndef EVLOOP_REACTOR_SHARED_QUEUE_H
#define EVLOOP_REACTOR_SHARED_QUEUE_H

#include "platform/list.h"
#include "platform/thread.h"

typedef struct SharedQueue {
  atomic_bool signalled; /* there may be something for a receiver to do */
  Mutex mutex;
  List items;
} SharedQueue;

/* Not writing what is there already keeps the cache line shared. */
static inline void shared_queue_signal(SharedQueue *queue, bool value) {
  if (queue->signalled != value) queue->signalled = value;
}

/* Unlocks the mutex, which is held. The signal comes last, so that a spinner finds that free. */
static inline void shared_queue_push_and_unlock(SharedQueue *queue, Link *link) {
  list_append(&queue->items, link);
  mutex_unlock(&queue->mutex);
  shared_queue_signal(queue, true);
}

/* Moves all the items to the end of a list. */
static inline void shared_queue_drain(SharedQueue *queue, List *list) {
  if (!queue->signalled) return;
  mutex_lock(&queue->mutex);
  List items = queue->items;
  queue->items = NULL;
  queue->signalled = false;
  mutex_unlock(&queue->mutex);
  if (!*list)
    *list = items;
  else
    while (items) list_append(list, list_pop(&items));
}

#endif
