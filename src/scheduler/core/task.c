#include "scheduler/core/task.h"

#include "scheduler/core/adopt.h"
#include "scheduler/core/cancel.h"
#include "scheduler/core/chain.h"
#include "scheduler/core/deferred.h"
#include "scheduler/core/generator.h"
#include "scheduler/diagnostics/debug_hooks.h"
#include "scheduler/diagnostics/failures.h"
#include "scheduler/diagnostics/trace.h"
#include "scheduler/lifecycle/shutdown.h"
#include "scheduler/warm_up.h"

/* How much C stack nested spawns may use: about a hundred of them. */
#define SPAWN_STACK_BYTES ((uintptr_t)128 << 10)

/* How many levels of the stack are searched for a spawner. */
#define SPAWNER_LEVELS 3

/* The bottom frame of a task's coroutine holds these, and then the function and its arguments. */
enum { SLOT_SPAWNER = 1, SLOT_HANDLER, SLOTS_BELOW_BODY = SLOT_HANDLER };

static int body_ended(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  if (status != LUA_OK && status != LUA_YIELD) return lua_error(L);
  return lua_gettop(L) - SLOTS_BELOW_BODY;
}

/* Only under a protected call does an error run the <close> handlers, and let them await. */
static int body(lua_State *L) {
  int count = lua_gettop(L) - SLOTS_BELOW_BODY - 1;
  return body_ended(L, lua_pcallk(L, count, LUA_MULTRET, SLOT_HANDLER, 0, body_ended), 0);
}

Task *task_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values) {
  if (UNLIKELY(loop->phase != LOOP_OPEN)) loop_refuse(L, loop);
  Task *task = promise_new(L, loop, kind, size, user_values);
  task->waiter = (Waiter){.owner = &task->promise};
  task->co = NULL;
  task->spawn_line = 0;
  task->shields = task->cancellations_raised = 0;
  task->phase = TASK_RUNNING;
  return task;
}

int task_push_spawner(lua_State *L, int level) {
  lua_Debug frame;
  int end = level == NO_SPAWNER ? level : level + SPAWNER_LEVELS;
  for (; level < end && lua_getstack(L, level, &frame); level++) {
    lua_getinfo(L, "fl", &frame);
    if (frame.currentline >= 0) return frame.currentline;
    lua_pop(L, 1);
  }
  lua_pushnil(L);
  return 0;
}

void task_load(lua_State *L, Loop *loop, Task *task, int index, int count) {
  lua_State *co = lua_newthread(L);
  if (UNLIKELY(count > LUA_MINSTACK - 4) && !lua_checkstack(co, count + 4))
    luaL_error(L, "too many arguments for a task");
  debug_hooks_inherit(L, loop);
  lua_setiuservalue(L, index, 1);
  task->co = co;
  task->promise.kind = &task_kind;
  task->promise.flags |= AUTHOR;
  lua_pushcfunction(co, body);
  lua_xmove(L, co, 1);
  lua_pushcfunction(co, trace_handler);
  lua_xmove(L, co, count + 1);
}

Task *task_create(lua_State *L, Loop *loop, size_t size, int level, int count) {
  Task *task = task_new(L, loop, &task_kind, size, 1);
  int index = lua_gettop(L) - count - 1;
  lua_insert(L, index);
  task->spawn_line = task_push_spawner(L, level);
  task_load(L, loop, task, index, count);
  promise_pin(L, loop, &task->promise, index);
  return task;
}

/* Ending */

ALWAYS_INLINE void succeed(lua_State *L, Loop *loop, Task *task, int count) {
  if (UNLIKELY(count > 4) && !lua_checkstack(L, count + LUA_MINSTACK)) {
    lua_pushliteral(L, "too many results from a task");
    promise_reject(L, loop, &task->promise);
    return;
  }
  promise_push(L, &task->promise);
  int index = lua_gettop(L);
  lua_xmove(task->co, L, count);
  promise_resolve(L, loop, &task->promise, index, count);
  lua_settop(L, index - 1);
}

static void fail(lua_State *L, Loop *loop, Task *task) {
  lua_xmove(task->co, L, 1);
  trace_restore_failure(L, loop, &task->promise);
  promise_reject(L, loop, &task->promise);
}

ALWAYS_INLINE void finish(lua_State *L, Loop *loop, Task *task, int status, int count) {
  if (status != LUA_OK)
    fail(L, loop, task);
  else if (UNLIKELY(task->cancellations_raised))
    cancel_reject(L, loop, &task->promise);
  else
    succeed(L, loop, task, count);
}

/* Closes the generators that the task waits in, innermost first, and then its own coroutine. */
static void close_coroutines(lua_State *L, Loop *loop, Task *task, lua_State *co) {
  if (lua_status(co) != LUA_YIELD) return;
  lua_State *inner = generator_inside(loop, co);
  if (inner) close_coroutines(L, loop, task, inner);
  if (lua_resetthread(co) == LUA_OK) return;
  lua_xmove(co, L, 1);
  trace_push_spawn(L, loop, task, "while closing a task");
  failure_report(L, loop);
}

void task_close(lua_State *L, Loop *loop, Task *task) {
  promise_push(L, &task->promise);
  Task *outer = loop->current;
  lua_State *outer_leaf = loop->leaf;
  loop->current = task;
  loop->leaf = NULL;
  task->promise.flags |= CANCELLED;
  if (task->phase == TASK_WAITING) { /* its stack is what keeps the input alive */
    promise_leave_inputs(L, loop, &task->promise);
    task->phase = TASK_RUNNING;
  }
  if (task->co) close_coroutines(L, loop, task, task->co);
  loop->current = outer;
  loop->leaf = outer_leaf;
  cancel_reject(L, loop, &task->promise);
  lua_pop(L, 1);
}

static void unqueue(Loop *loop, Task *task) {
  task->phase = TASK_RUNNING;
  LIST_EACH(link, loop->yielded) {
    if (link != &task->waiter.link) continue;
    list_remove(&loop->yielded, link);
    return;
  }
  list_remove(&loop->ready, &task->waiter.link);
  loop->ready_count--;
}

void task_close_if_suspended(lua_State *L, Loop *loop, Promise *promise) {
  Task *task = (Task *)promise;
  if (!promise_pending(promise) || !is_task(promise) || task->phase == TASK_RUNNING) return;
  if (task->phase == TASK_READY) unqueue(loop, task);
  task_close(L, loop, task);
}

static void close_stubborn(lua_State *L, Loop *loop, Task *task) {
  lua_pushliteral(L, "a cancelled task kept catching its cancellation, and was closed");
  trace_push_wait(L, loop, task);
  task_close(L, loop, task);
  failure_report(L, loop);
}

/* Running */

/* Inlined, because a yield is a longjmp, after which the processor mispredicts every return. */
ALWAYS_INLINE void resume(lua_State *L, Loop *loop, Task *task, int arguments) {
  Task *outer = loop->current;
  lua_State *outer_leaf = loop->leaf;
  int outer_budget = loop->budget;
  if (!outer) loop->spawn_stack = STACK_POSITION();
  loop->current = task;
  loop->leaf = task->co;
  loop->budget = AWAIT_BUDGET;
  loop->resumes++;
  task->phase = TASK_RUNNING;

  int count;
  int status = lua_resume(task->co, NULL, arguments, &count);

  loop->current = outer;
  loop->leaf = outer_leaf;
  loop->budget = outer_budget;
  if (UNLIKELY(loop_forked(loop))) loop_refuse(L, loop);
  if (status != LUA_YIELD) {
    finish(L, loop, task, status, count);
  } else if (task->phase == TASK_RUNNING) { /* a bare coroutine.yield */
    lua_pop(task->co, count);
    task_wake_next_turn(loop, task);
  } else if (UNLIKELY(task->phase == TASK_STUBBORN)) {
    close_stubborn(L, loop, task);
  } else if (UNLIKELY(task->phase == TASK_STOPPED)) {
    task_close(L, loop, task);
  }
  if (loop->deferred && !outer) deferred_run_all(L, loop);
}

ALWAYS_INLINE void begin(lua_State *L, Loop *loop, Task *task) {
  task->promise.flags |= BEGUN;
  resume(L, loop, task, lua_gettop(task->co) - 1);
}

void task_start(lua_State *L, Loop *loop, Task *task) {
  if (UNLIKELY(loop->current && loop->spawn_stack - STACK_POSITION() > SPAWN_STACK_BYTES))
    task_wake(loop, task);
  else
    begin(L, loop, task);
  if (!loop->current && !loop->turning && promise_pending(&task->promise))
    shutdown_stay_first(L, loop);
}

/* For a ready task that cannot simply be resumed. */
static void begin_or_end(lua_State *L, Loop *loop, Task *task) {
  if (task->promise.flags & BEGUN) {
    lua_pushliteral(L, "the coroutine of this task was resumed or closed by hand");
    promise_reject(L, loop, &task->promise);
  } else if (task->co && task->promise.flags & CANCELLED) {
    cancel_reject(L, loop, &task->promise);
  } else if (task->co || chain_load(L, loop, task)) {
    begin(L, loop, task);
  }
}

static Task *task_of(Link *link) { return CONTAINER_OF(link, Task, waiter.link); }

bool task_run_ready(lua_State *L, Loop *loop, size_t latecomers) {
  for (size_t most = loop->ready_count + latecomers; loop->ready && most > 0; most--) {
    if (UNLIKELY(loop->ready_count >= WARM_REACH && most % WARM_BATCH == 0))
      warm_up_tasks(loop->ready);
    loop->ready_count--;
    Task *task = task_of(list_pop(&loop->ready));
    if (task->promise.flags & BEGUN && lua_status(task->co) == LUA_YIELD)
      resume(L, loop, task, 0);
    else
      begin_or_end(L, loop, task);
    if (loop->stop_at != NEVER && clock_now() >= loop->stop_at) return false;
  }
  return true;
}

/* The kind */

Waiter *task_inputs(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  Task *task = (Task *)promise;
  return !previous && task->phase == TASK_WAITING ? &task->waiter : NULL;
}

void task_heard(lua_State *L, Loop *loop, Waiter *waiter) {
  (void)L;
  task_wake(loop, (Task *)waiter->owner);
}

/* What the task waits for is cancelled first, so that inner clean-up runs before outer. */
static void task_cancel(lua_State *L, Loop *loop, Promise *promise) {
  Task *task = (Task *)promise;
  if (promise->flags & CANCELLED) return;
  promise->flags |= CANCELLED;
  if (task->phase != TASK_WAITING || task->shields || !promise_pending(task->waiter.on)) return;
  Promise *input = task->waiter.on;
  if ((input->flags & (SUPERVISOR | SHARED)) == SUPERVISOR && input->starter == promise->id &&
      promise_has_one_waiter(input)) { /* its own group ends its wait, once that has cleaned up */
    promise_push(L, input);
    promise_cancel(L, loop, -1);
    lua_pop(L, 1);
    return;
  }
  promise->flags |= INTERRUPTED;
  cancel_inputs(L, loop, promise);
  task_wake(loop, task);
}

const Kind task_kind = {
    .name = "task", .on_cancel = task_cancel, .next_input = task_inputs, .on_input = task_heard};

/* Lua functions */

void check_callable(lua_State *L, int argument) {
  if (lua_type(L, argument) == LUA_TFUNCTION) return;
  if (promise_test(L, loop_of(L), argument) || luaL_getmetafield(L, argument, "__call") == LUA_TNIL)
    luaL_typeerror(L, argument, "function");
  lua_pop(L, 1);
}

ALWAYS_INLINE int spawn_from_stack(lua_State *L, Loop *loop, int level) {
  Task *task = task_create(L, loop, sizeof(Task), level, lua_gettop(L) - 1);
  task_start(L, loop, task);
  return 1;
}

FLATTEN static int spawn(lua_State *L) {
  Loop *loop = loop_enter(L);
  check_callable(L, 1);
  return spawn_from_stack(L, loop, 1);
}

/* For evloop's own Lua code, whose caller is to be named as the spawner. */
static int spawn_for_caller(lua_State *L) {
  Loop *loop = loop_enter(L);
  check_callable(L, 1);
  return spawn_from_stack(L, loop, 2);
}

FLATTEN static int call_async(lua_State *L) {
  Loop *loop = loop_enter(L);
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  return spawn_from_stack(L, loop, 1);
}

static int async(lua_State *L) {
  loop_enter(L);
  check_callable(L, 1);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, call_async, 2);
  return 1;
}

const luaL_Reg task_functions[] = {
    {"spawn", spawn}, {"async", async}, {"spawn_for_caller", spawn_for_caller}, {NULL, NULL}};
