/* Making, running, ending and cancelling tasks. */
#include "scheduler/diagnostics/diagnostics.h"

/* How much C stack nested spawns may use: about a hundred of them. */
#define SPAWN_STACK_BYTES ((uintptr_t)128 << 10)

/* How many levels of the stack are searched for a spawner. */
#define SPAWNER_LEVELS 3

/* The bottom frame of a task's coroutine holds a spawner and a message handler, and then the
 * function and its arguments. */
#define HANDLER_INDEX 2

static int body_ended(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  if (status != LUA_OK && status != LUA_YIELD) return lua_error(L);
  return lua_gettop(L) - HANDLER_INDEX;
}

/* Only under a protected call does an error run the <close> handlers, and let them await. */
static int body(lua_State *L) {
  int count = lua_gettop(L) - HANDLER_INDEX - 1;
  return body_ended(L, lua_pcallk(L, count, LUA_MULTRET, HANDLER_INDEX, 0, body_ended), 0);
}

Task *task_new(lua_State *L, Loop *loop, const Kind *kind, size_t size, int user_values) {
  if (UNLIKELY(loop->phase != LOOP_OPEN)) loop_refuse(L, loop);
  if (loop->running.who == MAIN_CODE) uncaught_prepare(L, loop);
  Task *task = promise_create(L, loop, kind, size, user_values, SLOT_PROMISE_METATABLE);
  *task =
      (Task){.promise = task->promise, .waiter.owner = &task->promise, .first_id = loop->serial};
  if (UNLIKELY(loop->used.contexts)) context_capture(L, loop, -1);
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

/* Every task gets a fresh coroutine. Reusing them would halve the cost of a spawn, but libraries
 * key data on coroutine.running(), and that would leak into the next task. */
void task_load(lua_State *L, Loop *loop, Task *task, int index, int count) {
  lua_State *co = lua_newthread(L);
  if (UNLIKELY(count > LUA_MINSTACK - 4) && !lua_checkstack(co, count + 4))
    luaL_error(L, "too many arguments for a task");
  if (UNLIKELY(lua_gethookmask(L) || (!loop->running.task && lua_gethookmask(loop->main))))
    debug_hooks_copy(L, loop);
  lua_setiuservalue(L, index, 1);
  task->co = co;
  task->promise.kind = &task_kind;
  task->promise.traits |= AUTHOR | UNHURRIED;
  lua_pushcfunction(co, body);
  lua_xmove(L, co, 1);
  lua_pushcfunction(co, trace_handler);
  lua_xmove(L, co, count + 1);
}

Task *task_create_sized(lua_State *L, Loop *loop, size_t size, int level, int count) {
  Task *task = task_new(L, loop, &task_kind, size, 1);
  int index = lua_gettop(L) - count - 1;
  lua_insert(L, index);
  task->spawn_line = task_push_spawner(L, level);
  task_load(L, loop, task, index, count);
  promise_anchor(L, loop, &task->promise, index);
  task->promise.flags |= PINNED;
  return task;
}

Task *task_create(lua_State *L, Loop *loop, int level, int count) {
  return task_create_sized(L, loop, sizeof(Task), level, count);
}

Task *task_current(const Loop *loop) { return loop->running.task; }

void task_queue(Loop *loop, Task *task) { task_wake(loop, task); }

void task_queue_next_turn(Loop *loop, Task *task) {
  task->phase = TASK_READY;
  list_append(&loop->agenda.yielded, &task->waiter.link);
  reactor_expect(&loop->reactor, AT_ONCE);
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

ALWAYS_INLINE void finish(lua_State *L, Loop *loop, Task *task, int status, int count) {
  Visit visit = visit_begin(loop, &task->promise);
  while (UNLIKELY(task->limits)) time_limit_remove(L, loop, task->limits);
  if (status != LUA_OK) {
    lua_xmove(task->co, L, 1);
    trace_restore_failure(L, loop, &task->promise);
    promise_reject(L, loop, &task->promise);
  } else if (UNLIKELY(task->cancellations_raised)) {
    promise_reject_cancelled(L, loop, &task->promise);
  } else {
    if (UNLIKELY(task->requests)) requests_disown(&task->requests);
    succeed(L, loop, task, count);
  }
  visit_end(L, loop, &task->promise, visit);
}

void task_close(lua_State *L, Loop *loop, Task *task) {
  promise_push(L, &task->promise);
  task->promise.flags |= CANCELLED;
  if (task->phase == TASK_WAITING) { /* its stack is what keeps the input alive */
    promise_leave_inputs(L, loop, &task->promise);
    task->phase = TASK_RUNNING;
  }
  if (task->co) task_close_coroutines(L, loop, task, task->co);
  promise_reject_cancelled(L, loop, &task->promise);
  lua_pop(L, 1);
}

static void unqueue(Agenda *agenda, Task *task) {
  task->phase = TASK_RUNNING;
  LIST_EACH(link, agenda->yielded) {
    if (link != &task->waiter.link) continue;
    list_remove(&agenda->yielded, link);
    return;
  }
  list_remove(&agenda->ready, &task->waiter.link);
  agenda->ready_count--;
}

void task_close_if_suspended(lua_State *L, Loop *loop, Promise *promise) {
  Task *task = (Task *)promise;
  if (!promise_pending(promise) || !is_task(promise) || task->phase == TASK_RUNNING) return;
  if (task->phase == TASK_READY) unqueue(&loop->agenda, task);
  task_close(L, loop, task);
}

static void close_stubborn(lua_State *L, Loop *loop, Task *task) {
  lua_pushliteral(L, "a cancelled task kept catching its cancellation, and was closed");
  trace_push_wait(L, task);
  task_close(L, loop, task);
  failure_report(L, loop);
}

lua_State *loop_task_coroutine(const Loop *loop) {
  return loop->running.task ? loop->running.task->co : NULL;
}

/* Running */

/* Inlined, because a yield is a longjmp, after which the processor mispredicts every return. */
ALWAYS_INLINE void resume(lua_State *L, Loop *loop, Task *task, int arguments) {
  if (IS_CHECKED) assert(!loop_in_finaliser(L, loop));
  Running outer = runner_enter(loop, TASK, task, task->co);
  if (!outer.task) loop->spawn_stack = STACK_POSITION();
  loop->resumes++;
  task->phase = TASK_RUNNING;
  stop_follow(loop);

  int count;
  int status = lua_resume(task->co, NULL, arguments, &count);

  loop->running = outer;
  if (UNLIKELY(loop->forks != library_forks)) loop_refuse(L, loop);
  if (status != LUA_YIELD) {
    finish(L, loop, task, status, count);
  } else if (task->phase == TASK_RUNNING) { /* a bare coroutine.yield */
    lua_pop(task->co, count);
    task->yielded_values = count > 0;
    task_queue_next_turn(loop, task);
  } else if (UNLIKELY(task->phase == TASK_STUBBORN)) {
    close_stubborn(L, loop, task);
  } else if (UNLIKELY(task->phase == TASK_STOPPED)) {
    task_close(L, loop, task);
  }
}

ALWAYS_INLINE void begin(lua_State *L, Loop *loop, Task *task) {
  task->begun = true;
  resume(L, loop, task, lua_gettop(task->co) - 1);
}

void task_begin(lua_State *L, Loop *loop, Task *task) { begin(L, loop, task); }

void task_start(lua_State *L, Loop *loop, Task *task) {
  if (UNLIKELY(loop->running.task && loop->spawn_stack - STACK_POSITION() > SPAWN_STACK_BYTES))
    task_wake(loop, task);
  else
    begin(L, loop, task);
  stop_follow(loop);
  if (loop->running.task) return;
  if (loop->agenda.deferred) deferred_run_all(L, loop);
  if (loop->running.who == MAIN_CODE && promise_pending(&task->promise))
    shutdown_stay_first(L, loop);
}

/* The stock `yield` has no continuation that could raise, so a hook does that as it returns. */
static void refuse_yield(lua_State *L, lua_Debug *event) {
  (void)event;
  const Loop *loop = loop_find(L);
  lua_pop(L, 1);
  lua_sethook(L, loop->displaced.hook, loop->displaced.mask, loop->displaced.count);
  luaL_error(L,
             "a task cannot yield values: this is a wait for another scheduler, such as Copas or "
             "cqueues; await instead, or run that code outside a task");
}

static void resume_to_refuse(lua_State *L, Loop *loop, Task *task) {
  lua_State *co = task->co;
  task->yielded_values = false;
  loop->displaced.hook = lua_gethook(co);
  loop->displaced.mask = lua_gethookmask(co);
  loop->displaced.count = lua_gethookcount(co);
  lua_sethook(co, refuse_yield, LUA_MASKRET, 0);
  resume(L, loop, task, 0);
}

/* For a ready task that cannot simply be resumed. */
static void run_otherwise(lua_State *L, Loop *loop, Task *task) {
  if (task->begun && lua_status(task->co) == LUA_YIELD) {
    resume_to_refuse(L, loop, task);
    return;
  }
  Visit visit = visit_begin(loop, &task->promise);
  bool begins = false;
  if (task->begun) {
    lua_pushliteral(L, "the coroutine of this task was resumed or closed by hand");
    promise_reject(L, loop, &task->promise);
  } else if (task->co && task->promise.flags & CANCELLED) {
    promise_reject_cancelled(L, loop, &task->promise);
  } else {
    begins = task->co || chain_load(L, loop, task);
  }
  visit_end(L, loop, &task->promise, visit);
  if (begins) begin(L, loop, task);
}

bool task_run_ready(lua_State *L, Loop *loop, size_t latecomers) {
  Agenda *agenda = &loop->agenda;
  for (size_t most = agenda->ready_count + latecomers; agenda->ready && most > 0; most--) {
    agenda->ready_count--;
    Task *task = CONTAINER_OF(list_pop(&agenda->ready), Task, waiter.link);
    if (task->begun && !task->yielded_values && lua_status(task->co) == LUA_YIELD)
      resume(L, loop, task, 0);
    else
      run_otherwise(L, loop, task);
    if (agenda->deferred) deferred_run_all(L, loop);
    if (loop->stop_at != NEVER && clock_now() >= loop->stop_at) return false;
  }
  return true;
}

/* The kind */

Waiter *task_next_input(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  Task *task = (Task *)promise;
  return !previous && task->phase == TASK_WAITING ? &task->waiter : NULL;
}

void task_on_input(lua_State *L, Loop *loop, Waiter *waiter) {
  (void)L;
  promise_receive(waiter->on);
  task_wake(loop, (Task *)waiter->owner);
}

void task_give_up(lua_State *L, Loop *loop, Task *task) {
  task->interrupted = true;
  task->waiter.on = lua_touserdata(L, -1);
  promise_leave(L, loop, &task->waiter);
  uint64_t outer = loop->spared_until;
  loop->spared_until = task_cancelled_since(task);
  cancel_pass_down(L, loop, task->promise.id);
  loop->spared_until = outer;
}

/* What the task waits for is cancelled first, so that inner clean-up runs before outer. */
void task_interrupt(lua_State *L, Loop *loop, Task *task) {
  Promise *input = task->waiter.on;
  if (task->phase != TASK_WAITING || !task_doomed(task) || !promise_pending(input)) return;
  promise_push(L, input);
  if (input->traits & SUPERVISOR && !(input->flags & SHARED) &&
      input->starter == task->promise.id && promise_is_newer(input, task_cancelled_since(task)) &&
      promise_has_one_waiter(input)) {
    task->cancellations_raised++; /* by its own group, once that has cleaned up */
    promise_cancel(L, loop, -1);
    lua_pop(L, 1);
    return;
  }
  task_give_up(L, loop, task);
  task_wake(loop, task);
}

static void task_on_cancel(lua_State *L, Loop *loop, Promise *promise) {
  if (!promise_pending(promise) || promise->flags & CANCELLED) return;
  promise->flags |= CANCELLED;
  requests_withdraw(L, loop, &((Task *)promise)->requests, 0);
  task_interrupt(L, loop, (Task *)promise);
}

/* A task that succeeds has disowned its requests by now. */
static void task_on_settle(lua_State *L, Loop *loop, Promise *promise) {
  requests_withdraw(L, loop, &((Task *)promise)->requests, 0);
}

const Kind task_kind = {.name = "task",
                        .on_settle = task_on_settle,
                        .on_cancel = task_on_cancel,
                        .next_input = task_next_input,
                        .on_input = task_on_input};

/* Lua functions */

void check_callable(lua_State *L, const Loop *loop, int argument) {
  if (lua_type(L, argument) == LUA_TFUNCTION) return;
  if (promise_test(L, loop, argument) || luaL_getmetafield(L, argument, "__call") == LUA_TNIL)
    luaL_typeerror(L, argument, "function");
  lua_pop(L, 1);
}

ALWAYS_INLINE int spawn_from_stack(lua_State *L, Loop *loop, int level) {
  task_start(L, loop, task_create(L, loop, level, lua_gettop(L) - 1));
  return 1;
}

FLATTEN static int spawn(lua_State *L, Loop *loop) {
  check_callable(L, loop, 1);
  return spawn_from_stack(L, loop, 1);
}

/* For evloop's own Lua code, whose caller is to be named as the spawner. */
static int spawn_for_caller(lua_State *L, Loop *loop) {
  check_callable(L, loop, 1);
  return spawn_from_stack(L, loop, 2);
}

/* For evloop's own Lua code, when no line of the user's has asked for the task. */
FLATTEN static int spawn_unnamed(lua_State *L, Loop *loop) {
  check_callable(L, loop, 1);
  return spawn_from_stack(L, loop, NO_SPAWNER);
}

FLATTEN static int call_async(lua_State *L, Loop *loop) {
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  return spawn_from_stack(L, loop, 1);
}

static int async(lua_State *L, Loop *loop) {
  check_callable(L, loop, 1);
  lua_settop(L, 1);
  loop_push_function(L, loop, call_async, MUTATES, 1);
  return 1;
}

INTERNAL const Function task_functions[] = {{"spawn", spawn, MUTATES},
                                            {"async", async, READS},
                                            {"spawn_for_caller", spawn_for_caller, MUTATES},
                                            {"spawn_unnamed", spawn_unnamed, MUTATES},
                                            {0}};
