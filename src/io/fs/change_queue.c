#include "io/fs/change_queue.h"

#include <stdlib.h>
#include <string.h>

#define MAX_CHANGES 65536

/* A file that never rests, such as a log, holds up the others for only so many debounce times. */
#define MAX_DELAYS 10

static Change *change_of(Link *link) { return CONTAINER_OF(link, Change, link); }

/* The change that a new one replaces. Without a debounce, that is only the same one just before. */
static Change *find_earlier(const ChangeQueue *queue, const char *name, Event event) {
  if (!queue->changes) return NULL;
  if (!queue->debounce) {
    Change *last = change_of(queue->changes->previous);
    return last->event == event && strcmp(last->name, name) == 0 ? last : NULL;
  }
  size_t hash = hash_of_text(name, 0);
  for (HashEntry *entry = NULL; (entry = hash_find(&queue->names, hash, entry));) {
    Change *change = CONTAINER_OF(entry, Change, entry);
    if (strcmp(change->name, name) == 0) return change;
  }
  return NULL;
}

static Change *new_change(ChangeQueue *queue, const char *name, Event event) {
  size_t size = strlen(name) + 1;
  Change *change = queue->count < MAX_CHANGES ? malloc(sizeof *change + size) : NULL;
  if (!change) return NULL;
  *change = (Change){.event = event};
  memcpy(change->name, name, size);
  if (queue->debounce && !hash_insert(&queue->names, &change->entry, hash_of_text(name, 0))) {
    free(change);
    return NULL;
  }
  queue->count++;
  return change;
}

bool change_queue_add(ChangeQueue *queue, const char *name, Event event, Nanos now) {
  Change *change = find_earlier(queue, name, event);
  if (!change) change = new_change(queue, name, event);
  if (!change) return false;
  if (change->event != EVENT_CREATED || event != EVENT_CHANGED) change->event = event;
  if (now >= time_after(queue->latest, queue->debounce)) queue->held_since = now;
  change->time = queue->latest = now;
  list_discard(&queue->changes, &change->link);
  list_append(&queue->changes, &change->link);
  return true;
}

Nanos change_queue_due(const ChangeQueue *queue) {
  Nanos time = change_of(queue->changes)->time;
  if (time < queue->held_since) return AT_ONCE;
  bool is_overdue = (queue->latest - time) / (MAX_DELAYS - 1) >= queue->debounce;
  return is_overdue ? AT_ONCE : time_after(queue->latest, queue->debounce);
}

Change *change_queue_take(ChangeQueue *queue) {
  Change *change = change_of(list_pop(&queue->changes));
  if (queue->debounce) hash_remove(&queue->names, &change->entry);
  queue->count--;
  return change;
}

void change_queue_free(ChangeQueue *queue) {
  while (queue->changes) free(change_queue_take(queue));
  hash_free(&queue->names);
}
