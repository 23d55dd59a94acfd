#include "reactor/inbox.h"

#include <stdlib.h>

Inbox *inbox_open(Poller *poller) {
  Inbox *inbox = calloc(1, sizeof *inbox);
  if (!inbox) return NULL;
  inbox->holders = 1;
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

Inbox *inbox_hold(Inbox *inbox) {
  inbox->holders++;
  return inbox;
}

void inbox_release(Inbox *inbox) {
  if (--inbox->holders > 0) return;
  mutex_destroy(&inbox->mutex);
  free(inbox);
}

bool inbox_post(Inbox *inbox, Mail *mail) {
  mutex_lock(&inbox->mutex);
  bool open = inbox->poller != NULL;
  if (open) {
    bool first = !inbox->mail;
    list_append(&inbox->mail, &mail->link);
    /* The sleeper counts itself and then reads `has_mail`, so one of the two sees the
     * other's write. */
    if (first) inbox->has_mail = true;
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
  if (!inbox->has_mail) return NULL;
  mutex_lock(&inbox->mutex);
  List mail = inbox->mail;
  inbox->mail = NULL;
  inbox->has_mail = false;
  mutex_unlock(&inbox->mutex);
  return mail;
}
