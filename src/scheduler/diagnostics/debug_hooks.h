/* A hook that is set with debug.sethook, for coverage or a debugger, also hears of the tasks that
 * the hooked code spawns. Lua copies a hook to a new coroutine, but not its Lua function. */
#ifndef EVLOOP_SCHEDULER_DIAGNOSTICS_DEBUG_HOOKS_H
#define EVLOOP_SCHEDULER_DIAGNOSTICS_DEBUG_HOOKS_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* Gives the coroutine on top the hook of L. Outside a task that is otherwise the main coroutine's,
 * as the loop makes some tasks on main code's behalf. [-0, +0, m] */
void debug_hooks_copy(lua_State *L, Loop *loop);

static inline void debug_hooks_inherit(lua_State *L, Loop *loop) {
  if (UNLIKELY(lua_gethookmask(L) || (!loop->current && lua_gethookmask(loop->main))))
    debug_hooks_copy(L, loop);
}

END_INTERNAL

#endif
