/* Cancellation, and how it passes down from a promise to what that promise waits for. */
#ifndef EVLOOP_SCHEDULER_CORE_CANCEL_H
#define EVLOOP_SCHEDULER_CORE_CANCEL_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* Cancels the promise at `index`, if it is pending. */
void promise_cancel(lua_State *L, Loop *loop, int index);

/* Pops a promise that `author` no longer waits for. Cancels it if that task started it, it is not
 * passive or shared, and nobody else waits for it. */
void cancel_pass_down(lua_State *L, Loop *loop, uint32_t author);

/* Has an anchored promise leave each of its inputs, and passes cancellation down to them. */
PromiseCallback cancel_inputs;

/* Rejects an anchored promise with "cancelled". */
PromiseCallback cancel_reject;

END_INTERNAL

#endif
