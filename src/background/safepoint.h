/* Safe points: where busy main code lends the state lock to the loop thread.
 *
 * The loop thread signals main code's thread. The handler sets a line hook, as `lua` does for
 * Ctrl-C. The hook picks a good line, makes sure that the whole stack is the program's own code,
 * and lets go of the lock for a moment. If main code is inside a library, a return hook waits for
 * the end of that call. Until a request comes there is no hook, and so no cost. */
#ifndef EVLOOP_BACKGROUND_SAFEPOINT_H
#define EVLOOP_BACKGROUND_SAFEPOINT_H

#include "background/stack_check.h"
#include "background/state_lock.h"
#include "platform/interrupt.h"

BEGIN_INTERNAL

/* A *stall* is a time in which tasks are due, and main code does not let them in. The first that
 * lasts long is reported on stderr, with where main code is and what to do about it. */
typedef struct Stall {
  atomic_bool busy; /* guards the next three; a signal handler takes it, so nobody waits for it */
  Obstacle obstacle;
  int line; /* 0 if the place is not known */
  char file[LUA_IDSIZE];

  atomic_bool reported;
  char report[DESCRIPTION_SIZE]; /* written once, before `reported` is set */
} Stall;

#define STALL_TIMEOUT (5 * SECOND)

/* The hook's progress with one request. It belongs to main code's thread. */
typedef struct Search {
  const lua_State *hooked; /* where the last event was */
  int events;
  bool overdue; /* the request has been refused once, so any line will do */

  /* The function whose lines are compared, to find the start of a loop's iteration. */
  const char *source;
  int line_defined, line;

  /* A `pairs` loop that was too large to guard, whose end the hook is stepping to. */
  int traversal_depth, traversal_slot;
  Nanos next_guard; /* until then, guarding gets only the least time */

  Nanos credited_at; /* when the return hook last got its share of time */
} Search;

typedef struct SafePoints {
  Loop *loop;
  StateLock *lock;
  Interrupt *interrupt; /* NULL while they are off; set before the loop thread starts */
  OwnCode own;
  Stall stall;

  /* Shared with the loop thread. */
  _Atomic Nanos requested_at; /* NEVER if there is no request */
  _Atomic Nanos due_at;       /* the loop's next deadline, as the signal handler last saw it */
  atomic_bool waits_for_io;   /* whether the loop watched descriptors then */
  atomic_bool waits_for_call; /* the hook has found a library call since the last signal */

  bool signalled; /* the loop thread's own: whether this request has been sent */

  /* These belong to main code's thread and its signal handler. */
  lua_State *_Atomic followed; /* the last coroutine from which main code called the module */
  atomic_bool rearmed;         /* the hook's next event may be in the middle of a line */
  _Atomic Nanos next_arming;   /* until then, the handler sets no hook */
  int followed_slot;           /* in the registry; keeps `followed` alive */

  uintptr_t main_user; /* the thread that let go in the middle of a call on the main coroutine */
  Search search;
  Nanos refused_until;
  Nanos lent_at; /* when main code stopped for the loop thread; NEVER if it has not */
} SafePoints;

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
void safe_points_offer(lua_State *L);

/* Whether a hook is the safe points' own. */
bool safe_points_owns_hook(lua_Hook hook);

/* Whether main code could let tasks run during a wait at all. It is false in a task. */
bool safe_points_enabled(const Loop *loop);

/* Calls wait(argument) without the state lock, if L is in the program's own code, and returns true.
 * Otherwise it returns false and calls nothing. `wait` must not touch Lua. errno stays as `wait`
 * left it. Never raises. */
bool safe_points_wait(lua_State *L, Loop *loop, void (*wait)(void *), void *argument);

/* For the loop thread, while safe points are on. Returns whether the request should be repeated
 * soon: main code could not be signalled yet, or the return hook needs its next share of time. */
bool safe_points_request(SafePoints *points);

/* For the loop thread, once it has the lock. Returns since when main code has been standing at a
 * safe point, or NEVER. */
Nanos safe_points_served(SafePoints *points);

/* stall.c */

/* For main code's thread. The place is the first Lua frame of `co` from that level on; `co` may be
 * NULL. It only reads the stack, and so suits a signal handler that has interrupted a system call.
 */
void stall_note(Stall *stall, Obstacle obstacle, lua_State *co, int level);

/* For the loop thread. */
void stall_report(Stall *stall);

END_INTERNAL

#endif
