/* While the loop thread runs, blocked main code still takes the turns that need no sleep. */
#include "background/background.h"

/* A host's other threads must not wait for the lock while this one runs tasks. */
static bool may_take_turns(const Loop *loop) {
  return !background_is_shared(loop) || !background_of(loop)->lock.contended;
}

static bool has_work_now(Loop *loop, Blocker *blocker) {
  if (!may_take_turns(loop)) return false;
  if (turn_is_due(loop) || reactor_spin_for_completion(loop_reactor(loop))) return true;
  /* A descriptor may be ready too, if a task has run since the last look. */
  bool looks = loop_reactor(loop)->watches.polled &&
               (!blocker->has_looked || blocker->resumes != loop_resumes(loop));
  blocker->has_looked = true;
  blocker->resumes = loop_resumes(loop);
  return looks;
}

/* What is ready runs right here, which spares two threads a wake-up. */
int background_block(lua_State *L, Loop *loop, Blocker *blocker) {
  Background *background = background_of(loop);
  if (!loop_driver(loop)->threaded) background_join(background);
  if (!loop_driver(loop)->threaded || has_work_now(loop, blocker))
    return blocking_take_turns(L, loop, blocker);
  background_park(background, blocker);
  if (background_is_shared(loop) && loop_driver(loop)->follow) loop_driver(loop)->follow(L, loop);
  return LUA_OK;
}

bool background_attend(Loop *loop) {
  atomic_uint *attendance = &background_of(loop)->attendance;
  atomic_store_explicit(attendance, atomic_load_explicit(attendance, memory_order_relaxed) + 1,
                        memory_order_relaxed);
  return may_take_turns(loop);
}
