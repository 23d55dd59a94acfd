/* Tasks, as only the scheduler sees them. A task's first user value is its coroutine. */
#ifndef EVLOOP_SCHEDULER_CORE_TASK_STATE_H
#define EVLOOP_SCHEDULER_CORE_TASK_STATE_H

#include "scheduler/core/promise.h"

BEGIN_INTERNAL

typedef enum TaskPhase {
  TASK_RUNNING,
  TASK_WAITING,
  TASK_READY,    /* in the agenda's `ready` or `yielded` */
  TASK_STUBBORN, /* it keeps swallowing its cancellation, and has yielded to be closed */
  TASK_STOPPED,  /* a hook has suspended it, to be closed */
} TaskPhase;

struct Task {
  Promise promise;
  Waiter waiter;     /* its link also serves in the agenda */
  lua_State *co;     /* NULL for a chain that has not begun */
  List limits;       /* see time_limit.c */
  List requests;     /* those that it has made in ordered queues, and that nobody has wanted yet */
  uint64_t first_id; /* its promise may take over another's; see adopt.c */
  int spawn_line;
  uint16_t shields;
  uint8_t cancellations_raised;
  uint8_t phase : 3;
  bool begun : 1;
  bool interrupted : 1;    /* its wait was ended by a cancellation */
  bool limit_expired : 1;  /* one of `limits` has */
  bool yielded_values : 1; /* as it would to another scheduler */
};

extern const Kind task_kind;

/* Pushes a task of `size` bytes that has no coroutine yet, and is not pinned. */
Task *task_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values);

/* Pushes the first Lua function from that level of the stack on, or nil, and returns its line. */
int task_push_spawner(lua_State *L, int level);

/* Gives the task at the absolute `index` its coroutine. Pops a function, `count` arguments and a
 * spawner. */
void task_load(lua_State *L, Loop *loop, Task *task, int index, int count);

/* As task_create, for a struct of `size` bytes that begins with a Task. */
Task *task_create_sized(lua_State *L, Loop *loop, size_t size, int level, int count);

/* As task_start, for deferred work. */
void task_begin(lua_State *L, Loop *loop, Task *task);

/* For the turn: runs the tasks that are ready, and up to so many that become ready meanwhile.
 * Returns false if the turn's time is up. */
bool task_run_ready(lua_State *L, Loop *loop, size_t latecomers);

/* Ends a suspended task without resuming it. */
void task_close(lua_State *L, Loop *loop, Task *task);

static inline void task_wake(Loop *loop, Task *task) {
  task->phase = TASK_READY;
  list_append(&loop->agenda.ready, &task->waiter.link);
  loop->agenda.ready_count++;
  reactor_expect(&loop->reactor, AT_ONCE);
}

/* The id from which on the task's work is cancelled, or NOT_CANCELLED: 0 if the task itself is, or
 * that of a time limit. A shield holds back whatever began outside it. */
#define NOT_CANCELLED UINT64_MAX
uint64_t time_limit_cancelled_since(const Task *task);
void time_limit_remove(lua_State *L, Loop *loop, Link *link);

static inline uint64_t task_cancelled_since(const Task *task) {
  if (task->promise.flags & CANCELLED && task->shields == 0) return 0;
  return UNLIKELY(task->limit_expired) ? time_limit_cancelled_since(task) : NOT_CANCELLED;
}

/* Whether the task's next await will raise "cancelled". */
static inline bool task_doomed(const Task *task) {
  return task_cancelled_since(task) != NOT_CANCELLED;
}

/* Whether a pending promise was made after the given id. */
static inline bool promise_is_newer(const Promise *promise, uint64_t id) {
  return (promise->traits & AUTHOR ? ((const Task *)promise)->first_id : promise->id) > id;
}

/* Ends the wait of a task that has become doomed, if it has one. */
void task_interrupt(lua_State *L, Loop *loop, Task *task);

/* Has a doomed task leave the promise on top, which it pops, and passes cancellation down. */
void task_give_up(lua_State *L, Loop *loop, Task *task);

/* The callbacks that chains share with tasks. */
Waiter *task_next_input(lua_State *L, Promise *promise, Waiter *previous);
void task_on_input(lua_State *L, Loop *loop, Waiter *waiter);

/* Chains count too, before they have begun. */
static inline bool is_task(const Promise *promise) {
  return promise->kind->next_input == task_next_input;
}

static inline bool task_runnable(const Promise *promise) {
  return is_task(promise) && ((const Task *)promise)->phase != TASK_WAITING;
}

/* await.c */

void await_init(lua_State *L, Loop *loop);

/* Returns the values of the settled promise at index 1, or raises its error. */
int await_deliver(lua_State *L, Loop *loop, Promise *promise);

/* A continuation that returns all but the lowest slots of the stack. */
int return_results(lua_State *L, int status, lua_KContext slots_below);

/* Whether `await` on L would suspend the running task. */
static inline bool await_suspends(lua_State *L, const Loop *loop) {
  return L == loop->running.leaf && lua_isyieldable(L);
}

/* For the continuation of a yield made on a task's behalf: whether the scheduler has resumed it.
 * If not, the misuse has been reported, and the continuation must yield again. */
bool await_resumed_properly(lua_State *L, Loop *loop);

/* chain.c */

/* For a chain that is ready: loads its handler and returns true, or settles it. */
bool chain_load(lua_State *L, Loop *loop, Task *task);

/* Pushes the function that made a chain which has not begun. */
void chain_push_spawner(lua_State *L, const Task *task);

extern const Function chain_methods[];

/* closing.c */

/* Closes the generators that `co` waits in, innermost first, and then `co`. Reports failures. */
void task_close_coroutines(lua_State *L, Loop *loop, Task *task, lua_State *co);

/* As lua_sethook, but keeps the hook of a coroutine that is being closed. Signal-safe. */
void task_set_hook(Loop *loop, lua_State *co, lua_Hook hook, int mask, int count);

/* context.c */

/* Pushes the context values of the running code, or nil. The second pops such, and gives them to
 * the running code. */
void context_push_values(lua_State *L, Loop *loop);
void context_set_values(lua_State *L, Loop *loop);

/* The same for the promise at `index`. */
void context_push_values_of(lua_State *L, int index);
void context_set_values_of(lua_State *L, int index);

/* generator.c */

/* The generator that a coroutine will resume when its task goes on, if any. */
lua_State *generator_inside(lua_State *co);

END_INTERNAL

#endif
