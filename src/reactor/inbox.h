/* The inbox: the one way for other threads to reach a loop. It is reference-counted, so a sender
 * may keep it after the loop has closed; posting then fails, harmlessly. */
#ifndef EVLOOP_REACTOR_INBOX_H
#define EVLOOP_REACTOR_INBOX_H

#include "platform/poller.h"
#include "reactor/shared_queue.h"

BEGIN_INTERNAL

struct Loop;

typedef struct Completion {
  Link link;
  /* Takes ownership of the completion. The loop is NULL if it closed first. */
  void (*deliver)(struct Loop *loop, struct Completion *completion);
} Completion;

typedef struct Inbox {
  atomic_int references;
  atomic_int sleepers; /* those who sleep, or may, on the poller */
  SharedQueue queue;   /* of completions */
  Poller *poller;      /* NULL once closed; guarded by the queue's mutex */
} Inbox;

/* Returns NULL if there is no memory. The caller owns the first reference. */
Inbox *inbox_open(Poller *poller);

/* Refuses all later completions. */
void inbox_close(Inbox *inbox);

Inbox *inbox_retain(Inbox *inbox);
void inbox_release(Inbox *inbox);

/* For any thread. Returns false, and the sender keeps the completion, if it is closed. */
bool inbox_post(Inbox *inbox, Completion *completion);

/* Keeps the inbox, and so the loop's state, from closing until inbox_unlock. Returns false, with
 * nothing to unlock, if it has closed already. */
bool inbox_lock_open(Inbox *inbox);
void inbox_post_locked(Inbox *inbox, Completion *completion);
void inbox_unlock(Inbox *inbox);

static inline bool inbox_has_completions(const Inbox *inbox) { return inbox->queue.signalled; }

END_INTERNAL

#endif
