/* What groups and maps share: a promise with child tasks. The first failure cancels the other
 * children and becomes the supervisor's. It settles only once every child has ended. */
#ifndef EVLOOP_SCHEDULER_COMBINATORS_SUPERVISOR_H
#define EVLOOP_SCHEDULER_COMBINATORS_SUPERVISOR_H

#include "scheduler/diagnostics/diagnostics.h"

BEGIN_INTERNAL

/* A supervisor's user values. Its own kind's come after these. */
enum { FIRST_FAILURE = 1, SUPERVISOR_VALUES = FIRST_FAILURE };

typedef struct Supervisor {
  Promise promise;
  List children;
  lua_Integer count;
  int busy;      /* while positive, running out of children does not end it */
  bool stopping; /* it has cancelled its children, and starts no more */
  bool failed;
  /* Fulfils it, or otherwise settles it, when all went well. */
  PromiseCallback *succeed;
} Supervisor;

typedef struct Child {
  Task task;
  Waiter waiter; /* the supervisor's */
  Link link;
  lua_Integer position;
} Child;

/* Pushes a supervisor. Pin it before it gets a child. */
void *supervisor_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values,
                     PromiseCallback *succeed);

/* Makes a task that has not started a child. */
void supervisor_add(lua_State *L, Loop *loop, Supervisor *supervisor, Child *child);

/* Starts a child, or cancels it if the supervisor is stopping. */
void supervisor_start(lua_State *L, Loop *loop, const Supervisor *supervisor, Task *child);

/* For the kind's `on_input`: takes the child off the list, and deals with its failure. */
void supervisor_remove(lua_State *L, Loop *loop, Child *child, bool cancellation_spreads);

/* Cancels the children. Call supervisor_review afterwards. */
void supervisor_stop(lua_State *L, Loop *loop, Supervisor *supervisor);

/* Settles the supervisor if no child is left. It may be gone afterwards. */
void supervisor_review(lua_State *L, Loop *loop, Supervisor *supervisor);

PromiseCallback supervisor_cancel;
Waiter *supervisor_inputs(lua_State *L, Promise *promise, Waiter *previous);

static inline Child *child_of(Waiter *waiter) { return CONTAINER_OF(waiter, Child, waiter); }

#define SUPERVISOR_KIND(title, callback)                                                           \
  {                                                                                                \
    .name = (title), .traits = SUPERVISOR, .on_cancel = supervisor_cancel,                         \
    .next_input = supervisor_inputs, .on_input = (callback)                                        \
  }

END_INTERNAL

#endif
