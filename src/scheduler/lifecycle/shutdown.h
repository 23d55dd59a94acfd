/* Closing the state.
 *
 * lua_close runs the newest finaliser first, and the tasks' <close> handlers should find their
 * files still open. So the loop shuts down from the finaliser of a *sentinel*, which is replaced by
 * a newer one whenever main code gets control back from tasks. */
#ifndef EVLOOP_SCHEDULER_LIFECYCLE_SHUTDOWN_H
#define EVLOOP_SCHEDULER_LIFECYCLE_SHUTDOWN_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

void shutdown_init(lua_State *L, Loop *loop);

/* Never raises. */
void shutdown_renew_sentinel(lua_State *L, Loop *loop);

static inline void shutdown_stay_first(lua_State *L, Loop *loop) {
  if (loop->sentinel_resumes != loop->resumes) shutdown_renew_sentinel(L, loop);
}

END_INTERNAL

#endif
