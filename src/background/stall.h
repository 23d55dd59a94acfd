/* A *stall* is a time in which tasks are due, and main code does not let them in. The first that
 * lasts long is reported on stderr, with where main code is and what to do about it. */
#ifndef EVLOOP_BACKGROUND_STALL_H
#define EVLOOP_BACKGROUND_STALL_H

#include "scheduler/driver.h"

BEGIN_INTERNAL

#define STALL_TIMEOUT (5 * SECOND)

/* What keeps tasks out. */
typedef enum Obstacle {
  IN_C_FUNCTION,
  IN_LIBRARY,
  IN_EXCLUSIVE,
  IN_REQUIRE,
  IN_TRAVERSAL,
  IN_DEEP_STACK,
  UNDER_FOREIGN_HOOK,
} Obstacle;

typedef struct Stall {
  atomic_bool busy; /* guards the next three; a signal handler takes it, so nobody waits for it */
  Obstacle obstacle;
  int line; /* 0 if the place is not known */
  char file[LUA_IDSIZE];

  atomic_bool reported;
  char report[DESCRIPTION_SIZE]; /* written once, before `reported` is set */
} Stall;

/* For main code's thread. The place is the first Lua frame of `co` from that level on; `co` may be
 * NULL. It only reads the stack, and so suits a signal handler that has interrupted a system call.
 */
void stall_note(Stall *stall, Obstacle obstacle, lua_State *co, int level);

/* For the loop thread. */
void stall_report(Stall *stall);

END_INTERNAL

#endif
