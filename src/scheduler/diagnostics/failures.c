#include "scheduler/diagnostics/failures.h"

#include "scheduler/core/task.h"
#include "scheduler/diagnostics/error.h"
#include "scheduler/diagnostics/pending_list.h"
#include "scheduler/diagnostics/trace.h"

#include <stdio.h>

#define GRACE (2 * SECOND)

/* Each look goes through all of the failures, so a stream of them is looked at in batches. */
#define SHORTEST_INTERVAL (100 * MILLISECOND)

static void report_until(lua_State *L, Loop *loop, Nanos until);

static void report_overdue(Loop *loop, Timer *timer) {
  (void)timer;
  report_until(loop->co, loop, reactor_now(&loop->reactor) - GRACE);
}

static void remind(Loop *loop, Nanos deadline) {
  Timer *timer = &loop->failure_timer;
  if (timer_running(timer) && timer->deadline <= deadline) return;
  timer->deadline = deadline;
  timer->fire = report_overdue;
  timer_start(&loop->reactor, timer);
}

void failure_occurred(lua_State *L, Loop *loop, Promise *promise, int index) {
  if (promise->waiters || promise->flags & OBSERVED) return;
  promise_push_first(L, loop, promise, index);
  bool cancelled = error_is_cancellation(L, loop, -1);
  lua_pop(L, 1);
  if (cancelled) return;
  Nanos now = reactor_now(&loop->reactor);
  lua_pushvalue(L, index);
  lua_pushinteger(L, now);
  slot_store(L, loop, SLOT_UNOBSERVED);
  promise->flags |= UNOBSERVED;
  loop->unobserved++;
  remind(loop, now + GRACE);
}

void failure_forget(lua_State *L, Loop *loop, Promise *promise, int index) {
  promise->flags &= ~UNOBSERVED;
  lua_pushvalue(L, index);
  lua_pushnil(L);
  slot_store(L, loop, SLOT_UNOBSERVED);
  if (--loop->unobserved == 0) timer_stop(&loop->reactor, &loop->failure_timer);
}

/* Pushes a list of the rejected promises that are still unobserved and failed by the given time,
 * oldest first. They count as observed from then on. */
static void take_failures(lua_State *L, Loop *loop, Nanos until) {
  lua_newtable(L);
  lua_Integer count = 0;
  Nanos next = NEVER;
  slot_push(L, loop, SLOT_UNOBSERVED);
  for (lua_pushnil(L); lua_next(L, -2);) {
    Nanos failed_at = lua_tointeger(L, -1);
    lua_pop(L, 1);
    if (failed_at > until) {
      next = earlier(next, failed_at);
      continue;
    }
    lua_pushvalue(L, -1);
    lua_rawseti(L, -4, ++count);
    failure_observe(L, loop, lua_touserdata(L, -1), -1);
  }
  lua_pop(L, 1);
  if (next != NEVER) remind(loop, later(next, until + SHORTEST_INTERVAL) + GRACE);
  pending_list_sort(L);
}

/* Pops an error and a traceback. */
static void print_failure(lua_State *L, Loop *loop) {
  const char *traceback = lua_tostring(L, -1);
  fprintf(stderr, "evloop: unobserved failure: %s\n%s%s", error_push_text(L, -2), traceback,
          *traceback ? "\n" : "");
  fflush(stderr);
  loop->failures_printed++;
  lua_pop(L, 3);
}

/* No task can start while the state closes. Pops an error, a traceback and the handler. */
static void call_handler(lua_State *L, Loop *loop) {
  lua_insert(L, -3);
  if (lua_pcall(L, 2, 0, 0) == LUA_OK) return;
  lua_pushliteral(L, "raised by the on_error handler");
  print_failure(L, loop);
}

void failure_report(lua_State *L, Loop *loop) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (slot_push(L, loop, SLOT_ERROR_HANDLER) == LUA_TBOOLEAN) {
    lua_pop(L, 1);
    print_failure(L, loop);
  } else if (loop->phase != LOOP_OPEN) {
    call_handler(L, loop);
  } else {
    lua_insert(L, -3);
    Task *task = task_create(L, loop, sizeof(Task), 1, 2);
    task->promise.flags |= REPORTER;
    task_start(L, loop, task);
    lua_pop(L, 1);
  }
}

static void report_until(lua_State *L, Loop *loop, Nanos until) {
  take_failures(L, loop, until);
  for (lua_Integer i = 1; lua_rawgeti(L, -1, i) != LUA_TNIL; i++) {
    const Promise *promise = lua_touserdata(L, -1);
    promise_push_first(L, loop, promise, -1);
    trace_push_failure(L, loop, -2);
    if (promise->flags & REPORTER)
      print_failure(L, loop);
    else
      failure_report(L, loop);
    lua_pop(L, 1);
  }
  lua_pop(L, 2);
}

void failures_report_all(lua_State *L, Loop *loop) {
  if (loop->unobserved) report_until(L, loop, NEVER);
}

static int report_all(lua_State *L) {
  failures_report_all(L, lua_touserdata(L, 1));
  return 0;
}

void failures_report_at_end(lua_State *L, Loop *loop) { loop_attempt(L, loop, report_all); }

/* Reports the failure of a rejected promise now, for evloop's own Lua code. */
static int report(lua_State *L) {
  Loop *loop = loop_enter(L);
  Promise *promise = promise_check(L, loop, 1);
  luaL_argcheck(L, promise->flags & REJECTED, 1, "rejected promise expected");
  failure_observe(L, loop, promise, 1);
  promise_push_first(L, loop, promise, 1);
  if (error_is_cancellation(L, loop, -1)) return 0;
  trace_push_failure(L, loop, 1);
  failure_report(L, loop);
  return 0;
}

static int on_error(lua_State *L) {
  Loop *loop = loop_enter(L);
  if (!lua_isnoneornil(L, 1)) check_callable(L, 1);
  lua_settop(L, 1);
  if (slot_push(L, loop, SLOT_ERROR_HANDLER) == LUA_TBOOLEAN) lua_pushnil(L);
  if (lua_isnil(L, 1))
    lua_pushboolean(L, false);
  else
    lua_pushvalue(L, 1);
  slot_set(L, loop, SLOT_ERROR_HANDLER);
  return 1;
}

const luaL_Reg failure_functions[] = {{"on_error", on_error}, {"report", report}, {NULL, NULL}};
