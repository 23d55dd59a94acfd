#include "reactor/inbox.h"

#include <stdlib.h>

Inbox *inbox_open(Poller *poller) {
  Inbox *inbox = calloc(1, sizeof *inbox);
  if (!inbox) return NULL;
  inbox->references = 1;
  inbox->poller = poller;
  mutex_init(&inbox->mutex);
  return inbox;
}

List inbox_close(Inbox *inbox) {
  mutex_lock(&inbox->mutex);
  inbox->poller = NULL;
  mutex_unlock(&inbox->mutex);
  return inbox_take(inbox);
}

Inbox *inbox_retain(Inbox *inbox) {
  inbox->references++;
  return inbox;
}

void inbox_release(Inbox *inbox) {
  if (--inbox->references > 0) return;
  mutex_destroy(&inbox->mutex);
  free(inbox);
}

bool inbox_post(Inbox *inbox, Completion *completion) {
  mutex_lock(&inbox->mutex);
  bool open = inbox->poller != NULL;
  if (open) {
    bool first = !inbox->completions;
    list_append(&inbox->completions, &completion->link);
    /* The sleeper counts itself and then reads `has_completions`, so one of the two sees the
     * other's write. */
    if (first) inbox->has_completions = true;
    if (first && inbox->sleepers > 0) poller_wake(inbox->poller);
  }
  mutex_unlock(&inbox->mutex);
  return open;
}

bool inbox_lock_open(Inbox *inbox) {
  mutex_lock(&inbox->mutex);
  bool open = inbox->poller != NULL;
  if (!open) mutex_unlock(&inbox->mutex);
  return open;
}

void inbox_unlock(Inbox *inbox) { mutex_unlock(&inbox->mutex); }

List inbox_take(Inbox *inbox) {
  if (!inbox->has_completions) return NULL;
  mutex_lock(&inbox->mutex);
  List completions = inbox->completions;
  inbox->completions = NULL;
  inbox->has_completions = false;
  mutex_unlock(&inbox->mutex);
  return completions;
}
