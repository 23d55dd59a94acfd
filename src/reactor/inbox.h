/* The inbox: the one way for other threads to reach a loop. It is counted, so a sender may keep it
 * after the loop has closed; posting then fails, harmlessly. */
#ifndef EVLOOP_REACTOR_INBOX_H
#define EVLOOP_REACTOR_INBOX_H

#include "platform/poller.h"
#include "platform/thread.h"
#include "reactor/list.h"

BEGIN_INTERNAL

struct Loop;

typedef struct Completion {
  Link link;
  /* Takes over the mail. The loop is NULL if it closed first. */
  void (*deliver)(struct Loop *loop, struct Completion *completion);
} Completion;

typedef struct Inbox {
  atomic_int references;
  atomic_bool has_completions;
  atomic_int sleepers; /* those who sleep, or may, on the poller */

  Mutex mutex;    /* guards these two */
  Poller *poller; /* NULL once closed */
  List completions;
} Inbox;

/* Returns NULL if there is no memory. The caller is its first holder. */
Inbox *inbox_open(Poller *poller);

/* Refuses all later mail, and returns what was left. */
List inbox_close(Inbox *inbox);

Inbox *inbox_retain(Inbox *inbox);
void inbox_release(Inbox *inbox);

/* For any thread. Returns false, and the mail stays the sender's, if the inbox is closed. */
bool inbox_post(Inbox *inbox, Completion *completion);

/* Keeps the inbox, and so the loop's state, from closing until inbox_unlock. Returns false, with
 * nothing to unlock, if it has closed already. */
bool inbox_lock_open(Inbox *inbox);
void inbox_unlock(Inbox *inbox);

/* Returns all the mail, oldest first. */
List inbox_take(Inbox *inbox);

END_INTERNAL

#endif
