/* While the loop thread runs, blocked main code still takes the turns that need no sleep. */
#include "background/background.h"

#include "scheduler/core/turn.h"

/* A host's other threads must not wait for the lock while this one runs tasks. */
static bool may_take_turns(const Loop *loop) {
  return !loop->shared || !loop->background->lock.contended;
}

static bool has_work_now(Loop *loop, Blocker *blocker) {
  if (!may_take_turns(loop)) return false;
  if (turn_is_due(loop) || reactor_spin_for_completion(&loop->reactor)) return true;
  /* A descriptor may be ready too, if a task has run since the last look. */
  bool looks =
      loop->reactor.watches.polled && (!blocker->has_looked || blocker->resumes != loop->resumes);
  blocker->has_looked = true;
  blocker->resumes = loop->resumes;
  return looks;
}

/* What is ready runs right here, which spares two threads a wake-up. */
int background_block(lua_State *L, Loop *loop, Blocker *blocker) {
  Background *background = loop->background;
  if (!loop->threaded) background_join(background);
  if (!loop->threaded || has_work_now(loop, blocker)) return blocking_take_turns(L, loop, blocker);
  background_park(background, blocker);
  if (loop->shared && loop->driver.follow) loop->driver.follow(L, loop);
  return LUA_OK;
}

bool background_attend(Loop *loop) {
  atomic_uint *attendance = &loop->background->attendance;
  atomic_store_explicit(attendance, atomic_load_explicit(attendance, memory_order_relaxed) + 1,
                        memory_order_relaxed);
  return may_take_turns(loop);
}
