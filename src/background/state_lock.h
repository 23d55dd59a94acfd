/* The state lock guards the Lua state and the scheduler. It is fair: it passes from hand to hand,
 * down a queue of tickets. Whoever runs main code holds it from the start. */
#ifndef EVLOOP_BACKGROUND_STATE_LOCK_H
#define EVLOOP_BACKGROUND_STATE_LOCK_H

#include "reactor/reactor.h"

BEGIN_INTERNAL

/* One thread's claim on the lock. Start with all zeros, but for `waker`. */
typedef struct Ticket {
  Link link;
  atomic_bool granted;
  const Waker *waker;  /* if set, the thread sleeps on it, and so a signal wakes it too */
  atomic_bool revoked; /* see state_lock_revoke */
} Ticket;

typedef struct StateLock {
  Poller *poller;
  atomic_bool contended; /* the queue is not empty */

  Mutex mutex; /* guards the rest, and the tickets */
  Condition changed;
  bool held;
  bool in_poll; /* the holder may be asleep on the poller */
  List queue;
} StateLock;

/* The caller holds the new lock. */
void state_lock_init(StateLock *lock, Poller *poller);
void state_lock_destroy(StateLock *lock);

/* Puts a ticket in the queue, unless it is there or has been granted. Any thread may do this on the
 * owner's behalf. */
void state_lock_request(StateLock *lock, Ticket *ticket);

/* Waits for a ticket to be granted. Returns false at the deadline, if the ticket has been revoked,
 * or if the ticket has a waker and a signal came. */
bool state_lock_wait(StateLock *lock, Ticket *ticket, Nanos deadline);

/* For the holder: ends somebody's wait, and refuses that ticket from now on. */
void state_lock_revoke(StateLock *lock, Ticket *ticket);

/* Queues for the lock, and waits for as long as that takes. A caller that has `held` it until now
 * lets those in the queue go first. */
void state_lock_acquire(StateLock *lock, bool held);
void state_lock_release(StateLock *lock);

/* The holder may sleep on the poller, if nobody wants the lock: whoever comes to want it wakes the
 * poller. Returns whether it may. */
bool state_lock_begin_poll(StateLock *lock);

END_INTERNAL

#endif
