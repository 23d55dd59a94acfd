/* await, and shield. */
#include "scheduler/diagnostics/diagnostics.h"

/* How often a task may catch its cancellation before it is closed. */
#define MAX_CATCHES 100

int await_deliver(lua_State *L, Loop *loop, Promise *promise) {
  promise_claim(promise);
  if (promise->state == FULFILLED && promise->shape == ONE_VALUE && !(promise->traits & SLIM)) {
    lua_getiuservalue(L, 1, 1);
    return 1;
  }
  int count = promise_push_values(L, promise, 1);
  if (!UNLIKELY(promise->state == REJECTED)) return count;
  failure_observe(L, loop, 1);
  if (loop->running.task)
    trace_note_cause(L, loop, 1);
  else
    uncaught_note_failure(L, loop);
  return lua_error(L);
}

bool await_resumed_properly(lua_State *L, Loop *loop) {
  if (loop->running.leaf == L) return true;
  lua_settop(L, 1);
  if (!loop_takes_calls(loop)) return false;
  lua_pushliteral(L, "the coroutine of a waiting task was resumed by hand; it goes on waiting");
  trace_push_stack(L, L, "it waits at:");
  failure_report(L, loop);
  return false;
}

FLATTEN static int resumed(lua_State *L, int status, lua_KContext context) {
  (void)status;
  Loop *loop = (Loop *)context;
  if (UNLIKELY(!await_resumed_properly(L, loop))) return lua_yieldk(L, 0, context, resumed);
  Task *task = loop->running.task;
  if (UNLIKELY(task->interrupted)) {
    task->interrupted = false;
    task->cancellations_raised++;
    slot_push(L, loop, SLOT_CANCELLED);
    return lua_error(L);
  }
  return await_deliver(L, loop, task->waiter.on);
}

/* A cancelled task yields before it raises, or one that catches the error in a loop would never
 * let anything else run. */
static void refuse_wait(lua_State *L, Loop *loop, Task *task) {
  lua_pushvalue(L, 1);
  task_give_up(L, loop, task);
  if (task->cancellations_raised >= MAX_CATCHES)
    task->phase = TASK_STUBBORN;
  else
    task_wake(loop, task);
}

static int await_in_task(lua_State *L, Loop *loop, Task *task, Promise *promise) {
  if (promise_pending(promise) && !task_doomed(task)) promise_want(L, loop, promise, 1);
  if (UNLIKELY(task_doomed(task))) {
    refuse_wait(L, loop, task);
  } else if (promise_pending(promise)) {
    task->phase = TASK_WAITING;
    waiter_join(L, loop, promise, &task->waiter);
  } else if (--loop->running.budget > 0) {
    return await_deliver(L, loop, promise);
  } else {
    task->waiter.on = promise;
    promise_claim(promise);
    failure_observe(L, loop, 1);
    task_queue_next_turn(loop, task);
  }
  return lua_yieldk(L, 0, (lua_KContext)loop, resumed);
}

static int explain_refusal(lua_State *L, Loop *loop, Promise *promise) {
  loop_refuse_finaliser(L, loop, "await");
  promise_leave(L, loop, &(Waiter){.on = promise}); /* a request leaves its queue */
  loop_check_open(L, loop);
  if (loop->running.who == CLEAN_UP) {
    error_push_cancellation(L, loop);
    return lua_error(L);
  }
  if (!loop->running.task)
    return luaL_error(L, "the host forbids waiting outside a task: spawn one");
  if (!lua_isyieldable(L) || !loop->running.leaf)
    return luaL_error(L, "cannot await across a C call that cannot yield (such as require, gsub "
                         "or table.sort): await before the call, or spawn a task");
  return luaL_error(L, "cannot await in a stock coroutine inside a task: make and resume it with "
                       "evloop.coroutine, outside any C call that cannot yield");
}

int await_promise(lua_State *L, Loop *loop, Promise *promise) {
  if (await_suspends(L, loop)) return await_in_task(L, loop, loop->running.task, promise);
  if (loop->running.task || (loop->driver.forbidden.blocking && promise_pending(promise)))
    return explain_refusal(L, loop, promise);
  return blocking_await(L, loop, promise);
}

FLATTEN static int await_value(lua_State *L, Loop *loop) {
  Promise *promise = promise_peek(L, loop, 1);
  if (UNLIKELY(!promise) && (lua_isnone(L, 1) || !(promise = promise_coerce(L, loop, 1))))
    return lua_gettop(L);
  return await_promise(L, loop, promise);
}

bool await_can_skip(lua_State *L, const Loop *loop) {
  const Task *task = loop->running.task;
  return loop->running.budget > 1 &&
         (task ? await_suspends(L, loop) && !task_doomed(task) : !loop_in_finaliser(L, loop));
}

void await_spend(Loop *loop, uint64_t awaits) {
  int *budget = &loop->running.budget;
  *budget = *budget > 0 && awaits < (uint64_t)*budget ? *budget - (int)awaits : 0;
}

/* A shield ends through a to-be-closed slot, not a protected call, so that an error keeps the
 * traceback of where it was raised. */
static int lower_shield(lua_State *L, Loop *loop) {
  (void)L;
  Task *task = loop->running.task;
  if (task && task->shields) task->shields--;
  return 0;
}

int return_results(lua_State *L, int status, lua_KContext slots_below) {
  (void)status;
  return lua_gettop(L) - (int)slots_below;
}

static int shield(lua_State *L, Loop *loop) {
  check_callable(L, loop, 1);
  int count = lua_gettop(L) - 1;
  Task *task =
      L == loop->running.leaf ? loop->running.task : NULL; /* anywhere else, nothing can await */
  if (task) {
    if (task->shields == UINT16_MAX) return luaL_error(L, "shields are nested too deep");
    slot_push(L, loop, SLOT_SHIELD);
    lua_insert(L, 1);
    lua_toclose(L, 1);
    task->shields++;
  }
  lua_callk(L, count, LUA_MULTRET, task != NULL, return_results);
  return return_results(L, LUA_OK, task != NULL);
}

static int closing_ended(lua_State *L, int status, lua_KContext shielded) {
  Loop *loop = loop_of(L);
  if (shielded) lower_shield(L, loop);
  if (status == LUA_OK || status == LUA_YIELD) return 0;
  Promise *promise = lua_touserdata(L, 1);
  if (lua_isnil(L, 2) || promise_pending(promise)) return lua_error(L);
  trace_push_failure(L, 1);
  failure_report(L, loop);
  return 0;
}

int await_closing(lua_State *L, Loop *loop) {
  const Promise *promise = lua_touserdata(L, 1);
  if (!promise_pending(promise) && !(promise->flags & UNOBSERVED)) return 0;
  bool in_task = await_suspends(L, loop);
  if (!in_task && (loop->running.who != MAIN_CODE || loop->driver.forbidden.blocking ||
                   loop->phase != LOOP_OPEN || loop_in_finaliser(L, loop)))
    return 0;
  slot_push(L, loop, SLOT_AWAIT);
  lua_pushvalue(L, 1);
  if (in_task) loop->running.task->shields++;
  return closing_ended(L, lua_pcallk(L, 1, 0, 0, in_task, closing_ended), in_task);
}

static int await_closing_from_lua(lua_State *L, Loop *loop) {
  promise_check(L, loop, 1);
  lua_settop(L, 2);
  return await_closing(L, loop);
}

bool scope_is_cut_short(lua_State *L, const Loop *loop, int index) {
  return !lua_isnoneornil(L, index) || loop->running.who == CLEAN_UP;
}

static int is_cut_short(lua_State *L, Loop *loop) {
  lua_pushboolean(L, scope_is_cut_short(L, loop, 1));
  return 1;
}

void await_init(lua_State *L, Loop *loop) {
  lua_newuserdatauv(L, 0, 0);
  lua_createtable(L, 0, 1);
  loop_push_function(L, loop, lower_shield, ALWAYS, 0);
  lua_setfield(L, -2, "__close");
  lua_setmetatable(L, -2);
  slot_set(L, loop, SLOT_SHIELD);
  loop_push_function(L, loop, await_value, READS, 0);
  slot_set(L, loop, SLOT_AWAIT);
}

INTERNAL const Function await_functions[] = {{"await", await_value, READS},
                                             {"shield", shield, READS},
                                             {"is_cut_short", is_cut_short, ALWAYS},
                                             {"await_closing", await_closing_from_lua, READS},
                                             {0}};
