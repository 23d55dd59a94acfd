/* A deferred is work that is put off until the running task waits, such as sending what it has
 * written. Outside a task, it is done in the next turn. */
#ifndef EVLOOP_SCHEDULER_CORE_DEFERRED_H
#define EVLOOP_SCHEDULER_CORE_DEFERRED_H

#include "scheduler/core/loop.h"

typedef struct Deferred {
  Link link;
  void (*run)(lua_State *L, Loop *loop, struct Deferred *deferred);
} Deferred;

static inline void deferred_add(Loop *loop, Deferred *deferred) {
  if (link_in_use(&deferred->link)) return;
  list_append(&loop->deferred, &deferred->link);
  if (!loop->current) reactor_expect(&loop->reactor, AT_ONCE);
}

static inline void deferred_remove(Loop *loop, Deferred *deferred) {
  list_discard(&loop->deferred, &deferred->link);
}

static inline void deferred_run_all(lua_State *L, Loop *loop) {
  for (Link *link; (link = list_pop(&loop->deferred));) {
    Deferred *deferred = CONTAINER_OF(link, Deferred, link);
    deferred->run(L, loop, deferred);
  }
}

#endif
