/* evloop.coroutine: the coroutine library, with a resume that lets `await` pass through.
 *
 * When a generator inside a task awaits, each coroutine between it and the task yields in turn, and
 * resumes the one inside it when the task goes on. Meanwhile they are *parked*. */
#ifndef EVLOOP_SCHEDULER_GENERATOR_H
#define EVLOOP_SCHEDULER_GENERATOR_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

void generator_push_library(lua_State *L, Loop *loop);

/* The generator that a parked coroutine will resume, if any. */
lua_State *generator_inside(const Loop *loop, lua_State *co);

END_INTERNAL

#endif
