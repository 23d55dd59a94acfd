/* exclusive. It only has to be on the stack: a safe point looks for it there. */
#ifndef EVLOOP_BACKGROUND_EXCLUSIVE_H
#define EVLOOP_BACKGROUND_EXCLUSIVE_H

#include "scheduler/driver.h"

BEGIN_INTERNAL

int exclusive_call(lua_State *L, Loop *loop);

END_INTERNAL

#endif
