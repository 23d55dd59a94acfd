/* evloop.coroutine: the coroutine library, with a resume that lets `await` pass through.
 *
 * When a generator inside a task awaits, each coroutine between it and the task yields in turn, and
 * resumes the one inside it when the task goes on. Meanwhile they are *parked*. */
#ifndef EVLOOP_SCHEDULER_CORE_GENERATOR_H
#define EVLOOP_SCHEDULER_CORE_GENERATOR_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

void generator_push_library(lua_State *L, Loop *loop);

/* A coroutine that is not running must not keep the hook of a safe point: the program could see it
 * there after the loop thread has stopped. The coroutine that runs next, if given, inherits it. */
static inline void generator_disarm(const Loop *loop, lua_State *co, lua_State *heir) {
  lua_Hook hook = lua_gethook(co);
  if (!UNLIKELY(hook) || !loop->owns_hook || !loop->owns_hook(hook)) return;
  if (heir && !lua_gethook(heir))
    lua_sethook(heir, hook, lua_gethookmask(co), lua_gethookcount(co));
  lua_sethook(co, NULL, 0, 0);
}

/* Signal handlers can find `co` between these two calls, so nothing may raise there. The first
 * returns `outer` for the second. */
static inline lua_State *generator_enter(Loop *loop, lua_State *co) {
  lua_State *outer = atomic_load_explicit(&loop->generator, memory_order_relaxed);
  atomic_store_explicit(&loop->generator, co, memory_order_relaxed);
  return outer;
}

static inline void generator_leave(Loop *loop, lua_State *co, lua_State *outer) {
  atomic_store_explicit(&loop->generator, outer, memory_order_relaxed);
  generator_disarm(loop, co, outer);
}

/* The generator that a parked coroutine will resume, if any. */
lua_State *generator_inside(const Loop *loop, lua_State *co);

END_INTERNAL

#endif
