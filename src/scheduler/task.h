/* For features that run Lua code as tasks, and whose promises wait for other promises. */
#ifndef EVLOOP_SCHEDULER_TASK_H
#define EVLOOP_SCHEDULER_TASK_H

#include "scheduler/operation.h"

BEGIN_INTERNAL

/* A task is the promise of a function that runs in a coroutine. It is pinned until it ends. */
typedef struct Task Task;

static inline Promise *task_promise(const Task *task) { return (Promise *)task; }

/* In place of a level of the stack: tracebacks are to name no spawner. */
#define NO_SPAWNER 0

/* Replaces a function and `count` arguments with a task that has not begun. Tracebacks name the
 * first Lua function from `level` on as its spawner. */
Task *task_create(lua_State *L, Loop *loop, int level, int count);

/* Runs a new task up to its first wait, or queues it if the C stack is deep. */
void task_start(lua_State *L, Loop *loop, Task *task);

/* Queues a new task instead, as a callback of a promise must: for this turn, or for the next. */
void task_queue(Loop *loop, Task *task);
void task_queue_next_turn(Loop *loop, Task *task);

/* The running task, or NULL. */
Task *task_current(const Loop *loop);

/* Whether a task has been cancelled or has run out of time, even if it is shielded; and whether
 * such a task waits for the promise. */
bool task_is_stopping(const Task *task);
bool promise_delays_stopping(const Promise *promise);

/* If the promise is a suspended task, ends it without resuming it: its <close> handlers run, and
 * cannot wait. */
void task_close_if_suspended(lua_State *L, Loop *loop, Promise *promise);

/* A promise that starts tasks later on behalf of the code that made it calls the first when it is
 * made, and the second for each of them, so that they get that code's context values. */
void context_capture(lua_State *L, Loop *loop, int index);
void context_pass_on(lua_State *L, Loop *loop, int from, const Task *task);

/* Other promises */

/* The first returns NULL if the value is no promise, and the second raises. */
Promise *promise_test(lua_State *L, const Loop *loop, int index);
Promise *promise_check(lua_State *L, const Loop *loop, int argument);

/* As promise_test, but first replaces an object with what its __await metamethod gives. */
Promise *promise_coerce(lua_State *L, const Loop *loop, int index);

/* Pushes all the values, or the error, of the settled promise at `index`. Returns their number. */
int promise_push_values(lua_State *L, const Promise *promise, int index);

/* Pushes the first of them, or nil. */
void promise_push_first(lua_State *L, const Promise *promise, int index);

/* Adds a waiter to an anchored, pending promise. Its owner's `on_input` hears once when that
 * settles, unless the waiter leaves first. */
void promise_join(lua_State *L, Loop *loop, Promise *promise, Waiter *waiter);

/* The `next_input` of a kind whose struct has one Waiter, right after its Promise. */
static inline Waiter *promise_sole_input(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  return previous ? NULL : (Waiter *)(promise + 1);
}

/* Settles an anchored promise just as the one on top has settled, and pops that. */
void promise_settle_like(lua_State *L, Loop *loop, Promise *promise);

/* As promise_fulfil, but a single value that is a promise is adopted. `index` is absolute. */
void promise_resolve(lua_State *L, Loop *loop, Promise *promise, int index, int count);

/* Cancels the promise at `index`, if it is pending. */
void promise_cancel(lua_State *L, Loop *loop, int index);

/* Stops cancellation from passing down to it. */
void promise_share(Promise *promise);

/* Whether it is unref'd, or waited for only on behalf of such. */
bool promise_is_weak(const Promise *promise);

/* Gives a pending promise another kind, and the traits of that. Pin it next. */
void promise_set_kind(Promise *promise, const Kind *kind);

/* An id between those of all earlier and all later promises. */
uint64_t loop_next_id(Loop *loop);

/* Replaces a list of promises with one that has the oldest first. */
void promises_sort(lua_State *L);

/* A *disguised* promise has another metatable, by which Lua code takes it for an object with
 * __await. The first function replaces a table with the one such metatable of the loop: the first
 * that it was given. */
void promise_set_disguise(lua_State *L, Loop *loop);
void *promise_new_disguised(lua_State *L, Loop *loop, const Kind *kind, size_t size, int values);
bool promise_is_disguised(const Promise *promise);

/* Failures */

/* Pops a C function for the running task. A time-out that gives up on the task calls that with a
 * table, and its error gets the fields that are set there. The function must not call the loop. */
void task_set_progress(lua_State *L, const Task *task);

/* Pops a promise, and adds those fields, if it has any, to the table at `index`. */
void progress_add_to(lua_State *L, int index);

/* Pushes the usual "cancelled" error. */
void error_push_cancellation(lua_State *L, const Loop *loop);

/* Pushes a new one, to which the caller may add fields. */
void error_push_own_cancellation(lua_State *L);

/* Whether it is either. */
bool error_is_cancellation(lua_State *L, const Loop *loop, int index);

/* Somebody will see how the promise at `index` ends, or has ended; or no longer will. */
void failure_observe(lua_State *L, Loop *loop, int index);
void failure_unobserve(lua_State *L, Loop *loop, int index);

/* Pops a rejected promise, and rejects an anchored one like it. If that failure is still to be
 * reported, it is now the second promise's to report. */
void failure_pass_on(lua_State *L, Loop *loop, Promise *promise);

/* Whether the on_error handler has set the running code off; and says so of a promise that is made
 * later on behalf of such code. Its failure then goes to stderr. */
bool failure_handler_is_running(const Loop *loop);
void failure_blame_handler(Promise *promise);

/* Pushes the table whose keys are the rejected promises that are still to be reported. */
void failures_push_unobserved(lua_State *L);

/* Pops an error and, above it, a traceback, and hands them to on_error or to stderr. */
void failure_report(lua_State *L, Loop *loop);

/* Pushes the traceback of the rejected promise at `index`, which is empty if it has none. */
void trace_push_failure(lua_State *L, int index);

/* Pops a text, and makes it the trace of a promise. Both indices are absolute. */
void trace_set(lua_State *L, int promise, int error);

/* As luaL_where, for the innermost frame of the user's code. */
void trace_push_where(lua_State *L);

END_INTERNAL

#endif
