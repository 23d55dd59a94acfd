/* Tasks. A task is the promise of a function that runs in a coroutine of its own. It is pinned
 * until it ends, and its first user value is that coroutine. */
#ifndef EVLOOP_SCHEDULER_CORE_TASK_H
#define EVLOOP_SCHEDULER_CORE_TASK_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

/* How many awaits in a row may be ready at once before others get to run. */
#define AWAIT_BUDGET 128

typedef enum TaskPhase {
  TASK_RUNNING,
  TASK_WAITING,
  TASK_READY,    /* in the loop's `ready` or `yielded` */
  TASK_STUBBORN, /* it keeps swallowing its cancellation, and has yielded to be closed */
  TASK_STOPPED,  /* a hook has suspended it, to be closed */
} TaskPhase;

typedef struct Task {
  Promise promise;
  Waiter waiter; /* its link also serves in the loop's lists */
  lua_State *co; /* NULL for a chain that has not begun */
  int spawn_line;
  uint16_t shields;
  uint8_t cancellations_raised;
  uint8_t phase;
} Task;

extern const Kind task_kind;

/* Pushes a task that has no coroutine yet, and is not pinned. */
Task *task_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values);

/* In place of a level of the stack: tracebacks are to name no spawner. */
#define NO_SPAWNER 0

/* Pushes the first Lua function from that level of the stack on, or nil, and returns its line. */
int task_push_spawner(lua_State *L, int level);

/* Gives the task at the absolute `index` its coroutine. Pops a spawner, a function and
 * `count` arguments. */
void task_load(lua_State *L, Loop *loop, Task *task, int index, int count);

/* Replaces a function and `count` arguments with a task, loaded and pinned. `level` is its
 * spawner's. */
Task *task_create(lua_State *L, Loop *loop, size_t size, int level, int count);

/* Runs a loaded task up to its first wait, or queues it if the C stack is deep. */
void task_start(lua_State *L, Loop *loop, Task *task);

/* For the turn: runs the tasks that are ready, and up to so many that become ready meanwhile.
 * Returns false if the turn's time is up. */
bool task_run_ready(lua_State *L, Loop *loop, size_t latecomers);

/* Ends a suspended task without resuming it: its <close> handlers run, and cannot wait. */
void task_close(lua_State *L, Loop *loop, Task *task);

/* The same while the loop goes on, for any promise: it does nothing unless that is such a task. */
void task_close_if_suspended(lua_State *L, Loop *loop, Promise *promise);

static inline void task_wake(Loop *loop, Task *task) {
  task->phase = TASK_READY;
  list_append(&loop->ready, &task->waiter.link);
  loop->ready_count++;
  reactor_expect(&loop->reactor, AT_ONCE);
}

static inline void task_wake_next_turn(Loop *loop, Task *task) {
  task->phase = TASK_READY;
  list_append(&loop->yielded, &task->waiter.link);
  reactor_expect(&loop->reactor, AT_ONCE);
}

/* Whether the task's next await will raise "cancelled". */
static inline bool task_doomed(const Task *task) {
  return task->promise.flags & CANCELLED && task->shields == 0;
}

/* The hooks that chains share with tasks. */
Waiter *task_inputs(lua_State *L, Promise *promise, Waiter *previous);
void task_heard(lua_State *L, Loop *loop, Waiter *waiter);

/* Chains count too, before they have begun. */
static inline bool is_task(const Promise *promise) {
  return promise->kind->next_input == task_inputs;
}

static inline bool task_runnable(const Promise *promise) {
  return is_task(promise) && ((const Task *)promise)->phase != TASK_WAITING;
}

/* Raises unless the argument is a function or has __call. */
void check_callable(lua_State *L, int argument);

extern const luaL_Reg task_functions[];

END_INTERNAL

#endif
