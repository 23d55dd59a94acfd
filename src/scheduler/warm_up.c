#include "scheduler/warm_up.h"

#include "scheduler/core/sleep.h"
#include "scheduler/core/task.h"

/* The size of a coroutine with its first stack slots, which tend to follow it in memory. */
#define COROUTINE_BYTES 576

static void fetch_frame(lua_State *co, int level) {
  lua_Debug frame;
  if (!lua_getstack(co, level, &frame)) return;
  PREFETCH(frame.i_ci);
  PREFETCH((char *)frame.i_ci + 63);
}

static void fetch_coroutine(const Task *task) {
  for (int offset = 0; offset < COROUTINE_BYTES; offset += 64) PREFETCH((char *)task->co + offset);
}

/* As a task moves up the list, each step reads what the one before has fetched: its coroutine, the
 * frame of `await`, the frame of its caller, and the stack. */
void warm_up_tasks(List ready) {
  for (int i = 0; i < WARM_REACH; i++, ready = ready->next) {
    const Task *task = CONTAINER_OF(ready, Task, waiter.link);
    int distance = i / WARM_BATCH;
    if (!(task->promise.flags & BEGUN)) continue;
    if (distance == 3)
      fetch_coroutine(task);
    else if (distance > 0)
      fetch_frame(task->co, 2 - distance);
    else
      (void)lua_type(task->co, 1);
  }
}

/* The offsets reach the cache lines of the promise before each timer, and of the task around each
 * waiter. */
void warm_up_timers(lua_State *L, const Loop *loop, Nanos now) {
  Timer *due[MAX_PEEKED];
  size_t count = timers_peek_due(&loop->reactor.timers, now, due);
  for (size_t i = 0; i < count; i++) {
    PREFETCH((uintptr_t)due[i] - 64);
    PREFETCH((uintptr_t)due[i] + 8);
  }
  for (size_t i = 0; i < count; i++) {
    const Promise *sleep = sleep_of(due[i]);
    if (!sleep) continue;
    PREFETCH((uintptr_t)sleep->waiters - 32);
    PREFETCH((uintptr_t)sleep->waiters + 32);
    promise_push(L, sleep); /* for its anchor */
    lua_pop(L, 1);
  }
}
