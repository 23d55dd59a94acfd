/* A chore is work that is put off until the running task waits, such as sending what it has
 * written. Outside a task, it is done in the next turn. */
#ifndef EVLOOP_SCHEDULER_CORE_DEFERRED_H
#define EVLOOP_SCHEDULER_CORE_DEFERRED_H

#include "scheduler/core/loop.h"

typedef struct Chore {
  Link link;
  void (*run)(lua_State *L, Loop *loop, struct Chore *chore);
} Chore;

static inline void chore_add(Loop *loop, Chore *chore) {
  if (link_in_use(&chore->link)) return;
  list_append(&loop->chores, &chore->link);
  if (!loop->current) reactor_expect(&loop->reactor, AT_ONCE);
}

static inline void chore_drop(Loop *loop, Chore *chore) {
  list_discard(&loop->chores, &chore->link);
}

static inline void chores_run(lua_State *L, Loop *loop) {
  for (Link *link; (link = list_pop(&loop->chores));) {
    Chore *chore = OWNER_OF(link, Chore, link);
    chore->run(L, loop, chore);
  }
}

#endif
