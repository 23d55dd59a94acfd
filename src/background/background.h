/* Background mode: the loop thread, and how main code shares the state lock with it. */
#ifndef EVLOOP_BACKGROUND_BACKGROUND_H
#define EVLOOP_BACKGROUND_BACKGROUND_H

#include "background/safepoint.h"
#include "scheduler/driver.h"

BEGIN_INTERNAL

/* It is made by the first start, and lasts until the state closes and no host can ask for the
 * lock any more. The state lock guards all but the atomic fields. */
typedef struct Background {
  Loop *loop;
  atomic_int references;
  bool shared;                    /* a host's threads take the lock */
  bool closed;                    /* whoever gets the lock from now on must not touch the loop */
  struct FileReader *file_reader; /* set while main code waits for a file's input */
  StateLock lock;
  SafePoints safe_points;

  Handle handle; /* listed while the thread runs */
  Thread thread;
  SignalMask signal_mask;
  bool joinable;
  bool thread_has_lock; /* the loop thread holds the lock */
  Ticket ticket;        /* the loop thread's */

  List parked; /* threads that have let go of the lock in a blocked call */
  Waker waker; /* for the first of them */
  bool waker_in_use;

  atomic_uint main_turns; /* counts the turns that main code takes itself */
} Background;

extern LoopKey background_key;

/* Returns NULL before the first start. */
static inline Background *background_of(const Loop *loop) {
  return loop_get(loop, &background_key);
}

static inline bool background_is_shared(const Loop *loop) {
  return background_of(loop) && background_of(loop)->shared;
}

/* For a host. Starts the loop thread for good, so that its threads can take turns with the lock.
 * Returns 0 or an errno value, and may raise for lack of memory. */
int background_share(lua_State *L, Loop *loop);

Background *background_retain(Background *background);
void background_release(Background *background);

/* Waits for the loop thread to end, if there is one. Not for that thread itself. */
void background_join(Background *background);

/* Stops the loop thread, to make way for another observer. Returns false if that cannot be done
 * now. */
bool background_try_stop(Loop *loop);

/* Turns safe points off, if the loop thread is using them. */
void background_stop_interrupting(Loop *loop);

/* loop_thread.c */

/* The body of the loop thread. Its argument is the Background. */
void *loop_thread_run(void *argument);

/* parking.c */

/* For the loop's Driver. */
int background_block(lua_State *L, Loop *loop, Blocker *blocker);
bool background_on_main_turn(Loop *loop);

/* Queues the parked threads whose calls are over, or all of them. */
void background_wake_parked(Background *background, bool all);

/* Returns false, without the lock, if the state is closed. */
bool background_lock(Background *background);
void background_unlock(Background *background);

END_INTERNAL

#endif
