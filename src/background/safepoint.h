/* Safe points: where busy main code lends the state lock to the loop thread.
 *
 * The loop thread signals main code's thread. The handler sets a hook, as `lua` does for Ctrl-C,
 * and the hook picks a good line, makes sure that nothing on the stack forbids it, and lets go of
 * the lock for a moment. Until a request comes there is no hook, and so no cost. */
#ifndef EVLOOP_BACKGROUND_SAFEPOINT_H
#define EVLOOP_BACKGROUND_SAFEPOINT_H

#include "background/state_lock.h"
#include "platform/interrupt.h"
#include "scheduler/loop.h"

BEGIN_INTERNAL

typedef struct SafePoints {
  Loop *loop;
  StateLock *lock;
  Interrupt *interrupt;       /* NULL while they are off; set before the loop thread starts */
  _Atomic Nanos requested_at; /* NEVER if there is no request */

  /* These belong to main code's thread and its signal handler. */
  lua_State *_Atomic followed; /* the last coroutine from which main code called the module */
  atomic_bool rearmed;         /* the hook's next event may be in the middle of a line */
  int followed_slot;           /* in the registry; keeps `followed` alive */

  uintptr_t main_user; /* the thread that let go in the middle of a call on the main coroutine */

  /* The hook's view of the current request. */
  const lua_State *hooked;
  const void *frame; /* the call whose lines it compares */
  int line, events;
  Nanos refused_until;
  Nanos lent_at; /* when main code stopped for the loop thread; NEVER if it has not */
} SafePoints;

void safe_points_init(SafePoints *points, Loop *loop, StateLock *lock, int slot);

/* Returns 0 or an errno value. Call these on the loop thread, or while there is none. */
int safe_points_enable(SafePoints *points);
void safe_points_disable(SafePoints *points);

/* Main code's thread calls the first before it lets go of the lock, and the second once it has it
 * again. In between it keeps the generator that it was running, which the first returns. */
lua_State *safe_points_leave(SafePoints *points);
void safe_points_arrive(SafePoints *points, lua_State *generator);

/* Main code runs on L. */
void safe_points_follow(SafePoints *points, lua_State *L);

/* Arms L if a safe point is wanted, without waiting for the request to be repeated. */
void safe_points_offer(SafePoints *points, lua_State *L);

/* For the loop thread. Returns false if safe points are off. */
bool safe_points_request(SafePoints *points);

/* For the loop thread, once it has the lock. Returns since when main code has been standing at a
 * safe point, or NEVER. */
Nanos safe_points_served(SafePoints *points);

END_INTERNAL

#endif
