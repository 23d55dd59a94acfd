/* :next, :catch and :finally. A chain is a task that waits for its source before it has a
 * coroutine, and gets one only if there is a handler to run. */
#include "scheduler/diagnostics/diagnostics.h"

/* A chain's user values, until it begins. */
enum { SOURCE = 1, ON_OK, ON_ERROR, SPAWNER, USER_VALUES = SPAWNER };

/* Returns false if the source has settled: a wait that has settled is always delivered. */
static bool abandon_source(lua_State *L, Loop *loop, Task *task) {
  if (!promise_pending(&task->promise) || task->promise.flags & CANCELLED) return false;
  task->promise.flags |= CANCELLED;
  if (task->phase != TASK_WAITING || !promise_pending(task->waiter.on)) return false;
  cancel_inputs(L, loop, &task->promise);
  return true;
}

static void forget_handlers(lua_State *L, Loop *loop, Promise *promise) {
  (void)loop;
  promise_push(L, promise);
  for (int i = ON_OK; i <= USER_VALUES; i++) {
    lua_pushnil(L);
    lua_setiuservalue(L, -2, i);
  }
  lua_pop(L, 1);
}

static void chain_cancel(lua_State *L, Loop *loop, Promise *promise) {
  if (abandon_source(L, loop, (Task *)promise)) promise_reject_cancelled(L, loop, promise);
}

/* The handler still runs; if the source has been cancelled too, after that has cleaned up. */
static void finally_cancel(lua_State *L, Loop *loop, Promise *promise) {
  Task *task = (Task *)promise;
  Promise *source = task->waiter.on;
  if (!abandon_source(L, loop, task)) return;
  task->cancellations_raised = 1;
  if (promise_pending(source) && source->flags & CANCELLED)
    waiter_join(L, loop, source, &task->waiter);
  else
    task_wake(loop, task);
}

static const Kind chain_kind = {.name = "handler",
                                .on_settle = forget_handlers,
                                .on_cancel = chain_cancel,
                                .next_input = task_next_input,
                                .on_input = task_on_input};

static const Kind finally_kind = {.name = "handler",
                                  .on_settle = forget_handlers,
                                  .on_cancel = finally_cancel,
                                  .next_input = task_next_input,
                                  .on_input = task_on_input};

/* The body of :finally's task. Its stack is the source, then the handler or its first result. */

static int finally_pass_on(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  Promise *source = lua_touserdata(L, 1);
  return promise_pending(source) ? 0 : await_deliver(L, loop_of(L), source);
}

static int finally_await_result(lua_State *L, int status, lua_KContext unused) {
  (void)status;
  if (promise_is_evident(L, loop_of(L), 2)) {
    slot_push(L, loop_of(L), SLOT_AWAIT);
    lua_insert(L, 2);
    lua_callk(L, 1, 0, unused, finally_pass_on);
  }
  return finally_pass_on(L, LUA_OK, unused);
}

static int finally_body(lua_State *L, Loop *loop) {
  promise_check(L, loop, 1);
  lua_settop(L, 2);
  lua_callk(L, 0, 1, 0, finally_await_result);
  return finally_await_result(L, LUA_OK, 0);
}

/* Each pushes the function to run and its arguments, and returns their number, or -1 if there is
 * nothing to run. The chain is at `index`, and the source above it. */

static int push_finally(lua_State *L, Loop *loop, Task *task, int index) {
  task->shields = 1;
  loop_push_function(L, loop, finally_body, READS, 0);
  lua_pushvalue(L, index + 1);
  lua_getiuservalue(L, index, ON_OK);
  return 2;
}

static int push_handler(lua_State *L, int index) {
  const Promise *source = lua_touserdata(L, index + 1);
  if (lua_getiuservalue(L, index, source->state == FULFILLED ? ON_OK : ON_ERROR) == LUA_TNIL)
    return -1;
  return promise_push_values(L, source, index + 1);
}

bool chain_load(lua_State *L, Loop *loop, Task *task) {
  promise_push(L, &task->promise);
  int index = lua_gettop(L);
  lua_getiuservalue(L, index, SOURCE);
  failure_observe(L, loop, -1);
  int count = task->promise.kind == &finally_kind ? push_finally(L, loop, task, index)
                                                  : push_handler(L, index);
  if (count < 0) {
    lua_pop(L, 1);
    promise_settle_like(L, loop, &task->promise);
  } else {
    lua_getiuservalue(L, index, SPAWNER);
    task_load(L, loop, task, index, count);
    forget_handlers(L, loop, &task->promise);
  }
  lua_settop(L, index - 1);
  return count >= 0;
}

void chain_push_spawner(lua_State *L, const Task *task) {
  promise_push_user_value(L, &task->promise, SPAWNER);
}

/* The arguments are the source and the two handlers. */
static int chain(lua_State *L, Loop *loop, const Kind *kind) {
  Promise *source = promise_check(L, loop, 1);
  lua_settop(L, ON_ERROR);
  Task *task = task_new(L, loop, kind, sizeof(Task), USER_VALUES);
  int index = lua_gettop(L);
  for (int i = SOURCE; i <= ON_ERROR; i++) {
    user_value_copy(L, index, i, i);
  }
  task->spawn_line = task_push_spawner(L, 1);
  lua_setiuservalue(L, index, SPAWNER);

  anchor_reserve(L, loop);
  if (promise_pending(source)) promise_want(L, loop, source, 1);
  promise_pin(L, loop, &task->promise, index);
  if (promise_pending(source)) {
    task->phase = TASK_WAITING;
    waiter_join(L, loop, source, &task->waiter);
  } else {
    promise_claim(source);
    failure_observe(L, loop, 1);
    task_wake(loop, task);
  }
  return 1;
}

static int next(lua_State *L, Loop *loop) {
  for (int i = ON_OK; i <= ON_ERROR; i++)
    if (!lua_isnoneornil(L, i)) check_callable(L, loop, i);
  return chain(L, loop, &chain_kind);
}

static int catch_error(lua_State *L, Loop *loop) {
  if (!lua_isnoneornil(L, 2)) check_callable(L, loop, 2);
  lua_settop(L, 2);
  lua_pushnil(L);
  lua_insert(L, ON_OK);
  return chain(L, loop, &chain_kind);
}

static int finally(lua_State *L, Loop *loop) {
  if (lua_isnoneornil(L, 2)) return catch_error(L, loop);
  check_callable(L, loop, 2);
  return chain(L, loop, &finally_kind);
}

const Function chain_methods[] = {
    {"next", next, MUTATES}, {"catch", catch_error, MUTATES}, {"finally", finally, MUTATES}, {0}};
