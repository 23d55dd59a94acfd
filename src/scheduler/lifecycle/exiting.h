/* os.exit runs no finaliser, so nothing would send the bytes that are still queued. An atexit
 * handler finishes the work of each loop whose state is in the hands of the exiting thread. */
#ifndef EVLOOP_SCHEDULER_LIFECYCLE_EXITING_H
#define EVLOOP_SCHEDULER_LIFECYCLE_EXITING_H

#include "scheduler/core/loop.h"

BEGIN_INTERNAL

/* How long finishing may go without progress. */
#define EXIT_TIMEOUT (5 * SECOND)

void exiting_enrol(Loop *loop);
void exiting_withdraw(Loop *loop);

/* Has the handles and the pool finish what they can. It blocks, and runs no Lua code. */
void exiting_finish(Loop *loop);

/* These two note which thread, if any, has the state in hand. */
static inline void loop_set_owner(Loop *loop) {
  atomic_store_explicit(&loop->holder, thread_identity(), memory_order_relaxed);
}

static inline void loop_clear_owner(Loop *loop) {
  atomic_store_explicit(&loop->holder, 0, memory_order_relaxed);
}

END_INTERNAL

#endif
