/* Stopping a job that spins, and so never sees its cancellation. As for a safe point, the owner
 * sends a signal whose handler sets a hook. The hook suspends the task, which no pcall can catch,
 * and the scheduler then closes it, which runs its <close> handlers. */
#include "worker/crew.h"

/* How long those handlers are left alone. */
#define CLEAN_UP_TIME (PATIENCE_TO_STOP / 2)

static void on_line(lua_State *L, lua_Debug *event) {
  (void)event;
  Loop *loop = loop_find(L);
  lua_pop(L, 1);
  Member *member = loop->member;
  if (!member || !member->must_stop || !loop->current) {
    lua_sethook(L, NULL, 0, 0);
  } else if (L == loop->current->co && L == loop->leaf && lua_isyieldable(L)) {
    lua_sethook(L, NULL, 0, 0);
    member->caught_at = clock_now();
    loop->current->phase = TASK_STOPPED;
    lua_yield(L, 0);
  } else if (atomic_exchange(&member->may_raise, false)) {
    /* Out of a generator or a C call, and once for each signal, so that handlers can run. */
    loop_push(L, loop, KEPT_CANCELLED);
    lua_error(L);
  }
}

static void arm(lua_State *L) {
  if (L) lua_sethook(L, on_line, LUA_MASKLINE, 0);
}

/* A task that has waited since the last signal is cleaning up, not spinning. */
void stop_on_interrupt(void *argument) {
  Member *member = argument;
  const Loop *loop = member->loop;
  bool spins = member->turns_seen == loop->turns;
  member->turns_seen = loop->turns;
  if (!spins || !member->must_stop || !loop->current) return;
  if (clock_now() < member->caught_at + CLEAN_UP_TIME) return;
  member->may_raise = true;
  arm(loop->current->co);
  arm(loop->generator);
  arm(member->co);
}
