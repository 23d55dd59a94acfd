/* What main code is in the middle of, when it is about to stop at a safe point. */
#ifndef EVLOOP_BACKGROUND_STACK_CHECK_H
#define EVLOOP_BACKGROUND_STACK_CHECK_H

#include "scheduler/loop.h"

BEGIN_INTERNAL

void stack_check_init(lua_State *L, Loop *loop);

/* Notes the calls of `require` that are under way. Whole programs run beneath one, so safe points
 * are allowed under these. */
void stack_note_requires(lua_State *L, Loop *loop);

/* Looks through L's stack, and the stacks of the coroutines that resumed L. Returns whether tasks
 * may run now; if so, each `pairs` loop there has been made safe from them. Never raises. */
bool stack_check(lua_State *L, Loop *loop);

END_INTERNAL

#endif
