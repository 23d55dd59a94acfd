/* The changes that a watcher has yet to give. With a debounce it holds one for each name, in the
 * order in which they last changed. Start with zeros, but for `debounce`. */
#ifndef EVLOOP_IO_FS_CHANGE_QUEUE_H
#define EVLOOP_IO_FS_CHANGE_QUEUE_H

#include "platform/hash.h"
#include "platform/list.h"
#include "platform/notify.h"

BEGIN_INTERNAL

typedef struct Change {
  Link link;
  HashEntry entry;
  Nanos time;
  Event event;
  char name[];
} Change;

typedef struct ChangeQueue {
  Nanos debounce;
  List changes;
  size_t count;
  HashTable names;
  Nanos latest;     /* the time of the last change */
  Nanos held_since; /* those before this have been followed by a quiet spell */
} ChangeQueue;

/* Returns false if the queue is full, or there is no memory. */
bool change_queue_add(ChangeQueue *queue, const char *name, Event event, Nanos now);

/* When the first change may be given. There must be one. */
Nanos change_queue_due(const ChangeQueue *queue);

/* Removes the first change, which the caller frees. */
Change *change_queue_take(ChangeQueue *queue);

void change_queue_free(ChangeQueue *queue);

END_INTERNAL

#endif
