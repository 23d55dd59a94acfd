#include "reactor/inbox.h"

#include <stdlib.h>

Inbox *inbox_open(Poller *poller) {
  Inbox *inbox = calloc(1, sizeof *inbox);
  if (!inbox) return NULL;
  inbox->references = 1;
  inbox->poller = poller;
  mutex_init(&inbox->queue.mutex);
  return inbox;
}

void inbox_close(Inbox *inbox) {
  mutex_lock(&inbox->queue.mutex);
  inbox->poller = NULL;
  mutex_unlock(&inbox->queue.mutex);
}

Inbox *inbox_retain(Inbox *inbox) {
  inbox->references++;
  return inbox;
}

void inbox_release(Inbox *inbox) {
  if (--inbox->references > 0) return;
  mutex_destroy(&inbox->queue.mutex);
  free(inbox);
}

void inbox_post_locked(Inbox *inbox, Completion *completion) {
  list_append(&inbox->queue.items, &completion->link);
  if (inbox_has_completions(inbox)) return;
  /* A sleeper counts itself and then reads the signal, so one of the two sees the other's write. */
  shared_queue_signal(&inbox->queue, true);
  if (inbox->sleepers > 0) poller_wake(inbox->poller);
}

bool inbox_post(Inbox *inbox, Completion *completion) {
  if (!inbox_lock_open(inbox)) return false;
  inbox_post_locked(inbox, completion);
  inbox_unlock(inbox);
  return true;
}

bool inbox_lock_open(Inbox *inbox) {
  mutex_lock(&inbox->queue.mutex);
  bool open = inbox->poller != NULL;
  if (!open) mutex_unlock(&inbox->queue.mutex);
  return open;
}

void inbox_unlock(Inbox *inbox) { mutex_unlock(&inbox->queue.mutex); }
