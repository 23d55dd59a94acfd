/* The reactor knows when there is something to do: a timer is due, a descriptor is ready or a
 * completion has come. It calls nothing itself; the turn takes those out and fires them.
 *
 * Its owner is whoever holds the state lock. One more thread, the *observer*, may sleep in
 * reactor_observe without that lock, and wakes when the owner would have. */
#ifndef EVLOOP_REACTOR_REACTOR_H
#define EVLOOP_REACTOR_REACTOR_H

#include "reactor/thread_pool.h"
#include "reactor/timers.h"
#include "reactor/watches.h"

#include <stdlib.h>

BEGIN_INTERNAL

/* Blocks of memory for buffers. An idle stream holds none, and each loop has a couple spare, so a
 * busy one seldom allocates. */
#define BLOCK_SIZE ((size_t)64 << 10)

typedef struct Blocks {
  size_t count;
  void *spare[2];
} Blocks;

/* Returns NULL if there is no memory. */
static inline void *block_take(Blocks *blocks) {
  return blocks->count ? blocks->spare[--blocks->count] : malloc(BLOCK_SIZE);
}

static inline void block_give(Blocks *blocks, void *block) {
  if (blocks->count < COUNT_OF(blocks->spare))
    blocks->spare[blocks->count++] = block;
  else
    free(block);
}

/* A block that stays a spare, and so is only good until the next is taken; or NULL. */
static inline char *block_scratch(Blocks *blocks) {
  char *block = block_take(blocks);
  if (block) blocks->spare[blocks->count++] = block;
  return block;
}

typedef struct Reactor {
  Timers timers;
  Watches watches;
  Blocks blocks;
  Inbox *inbox;
  ThreadPool *pool; /* NULL until the first call */
  List completions; /* taken from the inbox and not yet delivered */

  Nanos lead;                    /* of the timers' clock over the real one */
  int frozen;                    /* how many calls of reactor_freeze are in force */
  Nanos frozen_at, frozen_since; /* its reading, and when on the real clock that last changed */

  Timer audit;             /* see reactor_schedule_audit */
  Nanos coalesce_until;    /* see reactor_coalesce */
  bool exposed;            /* a host watches the poller's descriptor */
  bool expects_completion; /* another thread is about to post, so spin before the next sleep */
  bool saw_event;          /* the observer saw an event, so the next poll cannot be skipped */
  Nanos alarm;             /* the observer need not be told of deadlines from this one on */

  Waker observer_waker; /* open while there is an observer */
  Mutex mutex;          /* guards these two */
  Nanos published;
  bool observing;
} Reactor;

/* Returns 0 or an errno value. */
int reactor_open(Reactor *reactor);

/* In a forked child, other threads' completions and locks are left as they are. */
void reactor_close(Reactor *reactor, bool forked);

/* For the child of a fork: replaces the poller, which the parent shares, and the locks, which a
 * thread that is gone may have held. Returns false if a host or a call depends on the parent's, or
 * if the system has no poller to give. */
bool reactor_renew(Reactor *reactor);

/* The clock of the timers. Every other time here is on the real clock. */
static inline Nanos reactor_now(const Reactor *reactor) {
  return UNLIKELY(reactor->frozen) ? reactor->frozen_at : clock_now() + reactor->lead;
}

/* When the first timer is due. */
static inline Nanos reactor_next_timer(const Reactor *reactor) {
  Nanos next = timers_next(&reactor->timers);
  if (UNLIKELY(reactor->frozen)) return next <= reactor->frozen_at ? AT_ONCE : NEVER;
  return next == NEVER ? NEVER : later(next - reactor->lead, AT_ONCE);
}

/* The deadline of the next thing to do; AT_ONCE if something is waiting to be taken out. */
Nanos reactor_deadline(const Reactor *reactor);

/* Sleeps until there is something to do, a signal comes, or `limit`. */
void reactor_poll(Reactor *reactor, Nanos limit);

/* Spins for a moment if a completion is expected, which is quicker than to sleep and be woken.
 * Returns whether it has come. */
bool reactor_spin_for_completion(Reactor *reactor);

/* Notes that this many timers have just fired. After several, the next ones wait a little
 * and share a wake-up; a timer on its own is never held back. */
void reactor_coalesce(Reactor *reactor, Nanos now, size_t fired);

/* Says that code has run which may have closed a foreign descriptor. They are checked soon after,
 * once, so that an idle loop stays asleep. */
void reactor_schedule_audit(Reactor *reactor);

/* Queues a blocking call for the thread pool. Returns 0 or an errno value. */
int reactor_submit(Reactor *reactor, Call *call);

/* Takes the next completion that the last poll found. */
Completion *reactor_take_completion(Reactor *reactor);

/* (Re)starts a timer for its `deadline`. Returns false if there is no memory. */
bool timer_start(Reactor *reactor, Timer *timer);

static inline void timer_stop(Reactor *reactor, Timer *timer) {
  timers_remove(&reactor->timers, timer);
}

/* virtual_time.c */

/* While the clock is frozen, only reactor_poll_virtually moves it. Afterwards it goes on from where
 * it is, so it never runs backwards. Calls nest. */
void reactor_freeze(Reactor *reactor);
void reactor_thaw(Reactor *reactor);

/* As reactor_poll. The clock jumps to the next timer, or else keeps pace with the real one. */
void reactor_poll_virtually(Reactor *reactor, Nanos limit, bool jump);

/* observer.c */

/* Returns 0 or an errno value. */
int reactor_add_observer(Reactor *reactor);
void reactor_remove_observer(Reactor *reactor);

/* Returns the poller's descriptor, or -1. From now on, it is readable at published deadlines. */
int reactor_expose(Reactor *reactor, Nanos deadline);

/* Gives the observer its next deadline. From then on it is also told of earlier ones. */
void reactor_publish(Reactor *reactor, Nanos deadline);

/* For the observer, once it has become the owner: nobody has to wake it until it publishes. */
void reactor_withdraw(Reactor *reactor);

/* For the observer. Returns once there may be something to do. */
void reactor_observe(Reactor *reactor);

/* Says that there is something to do by this deadline. */
static inline void reactor_expect(Reactor *reactor, Nanos deadline) {
  if (UNLIKELY(deadline < reactor->alarm)) reactor_publish(reactor, deadline);
}

END_INTERNAL

#endif
