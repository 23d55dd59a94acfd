#include "scheduler/diagnostics/diagnostics.h"

#define GRACE (2 * SECOND)

/* Each look goes through all of the failures, so a flood of them is looked at in batches. */
#define SHORTEST_INTERVAL (100 * MILLISECOND)

/* From a rejected promise to when it failed; on_error's function, and the context values for it. */
static const RegistryKey unobserved, handler, handler_context;

static void report_until(lua_State *L, Loop *loop, Nanos until);

static void report_overdue(Loop *loop, Timer *timer) {
  (void)timer;
  report_until(loop->co, loop, reactor_now(&loop->reactor) - GRACE);
}

static void remind(Loop *loop, Nanos deadline) {
  Timer *timer = &loop->failures.timer;
  if (timer_running(timer) && timer->deadline <= deadline) return;
  timer->deadline = deadline;
  timer->fire = report_overdue;
  timer_start(&loop->reactor, timer);
}

void failure_note(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->flags & (OBSERVED | UNOBSERVED)) return;
  promise_push(L, promise);
  promise_push_first(L, promise, -1);
  if (error_is_cancellation(L, loop, -1)) {
    lua_pop(L, 2);
    return;
  }
  Nanos now = reactor_now(&loop->reactor);
  lua_pop(L, 1);
  lua_pushinteger(L, now);
  registry_store(L, &unobserved);
  promise->flags |= UNOBSERVED;
  loop->failures.unobserved++;
  if (loop->phase == LOOP_OPEN) {
    promise->flags |= EXIT_COUNTED;
    loop->failures.counted_at_exit++;
  }
  remind(loop, now + GRACE);
}

bool promise_is_unobserved(const Promise *promise) { return promise->flags & UNOBSERVED; }

void failure_uncount(Loop *loop, Promise *promise) {
  if (promise->flags & EXIT_COUNTED) loop->failures.counted_at_exit--;
  promise->flags &= ~EXIT_COUNTED;
}

static void forget(lua_State *L, Loop *loop, Promise *promise, int index) {
  promise->flags &= ~UNOBSERVED;
  failure_uncount(loop, promise);
  if (promise->kind->on_observed) promise->kind->on_observed(promise);
  lua_pushvalue(L, index);
  lua_pushnil(L);
  registry_store(L, &unobserved);
  if (--loop->failures.unobserved == 0) timer_stop(&loop->reactor, &loop->failures.timer);
}

void failure_observe(lua_State *L, Loop *loop, int index) {
  Promise *promise = lua_touserdata(L, index);
  promise->flags |= OBSERVED;
  if (UNLIKELY(promise->flags & UNOBSERVED)) forget(L, loop, promise, index);
}

void failure_unobserve(lua_State *L, Loop *loop, int index) {
  Promise *promise = lua_touserdata(L, index);
  promise->flags &= ~OBSERVED;
  if (promise->state != REJECTED) return;
  lua_pushvalue(L, index);
  promise_visit(L, loop, failure_note);
}

void failure_pass_on(lua_State *L, Loop *loop, Promise *promise) {
  promise->flags |= ((const Promise *)lua_touserdata(L, -1))->flags & (OBSERVED | FROM_HANDLER);
  promise_settle_like(L, loop, promise);
}

bool failure_handler_is_running(const Loop *loop) {
  return loop->running.task && loop->running.task->promise.flags & FROM_HANDLER;
}

void failure_blame_handler(Promise *promise) { promise->flags |= FROM_HANDLER; }

void failures_push_unobserved(lua_State *L) { registry_push_table(L, &unobserved); }

/* Pushes a list of the rejected promises that are still unobserved and failed by the given time,
 * oldest first. They count as observed from then on. One that a combinator has taken up since is
 * listed again if that lets go of it. */
static void take_failures(lua_State *L, Loop *loop, Nanos until) {
  lua_newtable(L);
  lua_Integer count = 0;
  Nanos next = NEVER;
  failures_push_unobserved(L);
  for (lua_pushnil(L); lua_next(L, -2);) {
    Nanos failed_at = lua_tointeger(L, -1);
    lua_pop(L, 1);
    if (failed_at > until) {
      next = earlier(next, failed_at);
      continue;
    }
    Promise *promise = lua_touserdata(L, -1);
    if (!promise->holders) {
      lua_pushvalue(L, -1);
      lua_rawseti(L, -4, ++count);
      promise->flags |= OBSERVED;
    }
    forget(L, loop, promise, -1);
  }
  lua_pop(L, 1);
  if (next != NEVER) remind(loop, later(next, until + SHORTEST_INTERVAL) + GRACE);
  promises_sort(L);
}

/* Pops an error and a traceback. */
static void print_failure(lua_State *L, Loop *loop) {
  const char *traceback = lua_tostring(L, -1);
  reports_print(loop, lua_pushfstring(L, "evloop: unobserved failure: %s\n%s%s",
                                      error_push_text(L, -2), traceback, *traceback ? "\n" : ""));
  loop->failures.printed++;
  lua_pop(L, 4);
}

bool error_is_from_closing(lua_State *L, const Loop *loop, int index) {
  if (loop->phase == LOOP_OPEN) return false;
  slot_push(L, loop, SLOT_CLOSED);
  bool closed = lua_rawequal(L, index - 1, -1);
  lua_pop(L, 1);
  return closed || error_is_cancellation(L, loop, index);
}

/* No task can start while the state closes. Pops an error, a traceback and the handler. If that
 * needs the loop, the failure goes to stderr instead. */
static void call_handler(lua_State *L, Loop *loop) {
  lua_pushvalue(L, -3);
  lua_pushvalue(L, -3);
  if (lua_pcall(L, 2, 0, 0) == LUA_OK) {
    lua_pop(L, 2);
    return;
  }
  if (error_is_from_closing(L, loop, -1)) {
    lua_pop(L, 1);
  } else {
    lua_pushliteral(L, "raised by the on_error handler");
    print_failure(L, loop);
  }
  print_failure(L, loop);
}

/* Pops the context values for the handler, which are above the error and the traceback. */
static void report_with(lua_State *L, Loop *loop, bool from_handler) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (error_is_from_closing(L, loop, -3)) {
    lua_pop(L, 3);
  } else if (registry_push(L, &handler) == LUA_TNIL || from_handler) {
    lua_pop(L, 2);
    print_failure(L, loop);
  } else if (loop->phase != LOOP_OPEN) {
    lua_remove(L, -2);
    call_handler(L, loop);
  } else {
    lua_rotate(L, -4, 2); /* the values, the handler, the error, the traceback */
    Task *task = task_create(L, loop, 1, 2);
    task->promise.flags |= FROM_HANDLER;
    lua_insert(L, -2);
    if (loop->used.contexts)
      context_set_values_of(L, lua_gettop(L) - 1);
    else
      lua_pop(L, 1);
    task_start(L, loop, task);
    lua_pop(L, 1);
  }
}

void failure_report(lua_State *L, Loop *loop) {
  const Task *task = loop->running.task;
  registry_push(L, &handler_context);
  report_with(L, loop, task && task->promise.flags & FROM_HANDLER);
}

/* The handler sees the context of a task that has failed, such as the id of its request. The
 * promise is on top. */
static void report_promise(lua_State *L, Loop *loop) {
  int index = lua_gettop(L);
  const Promise *promise = lua_touserdata(L, index);
  promise_push_first(L, promise, index);
  trace_push_failure(L, index);
  context_push_values_of(L, index);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    registry_push(L, &handler_context);
  }
  report_with(L, loop, promise->flags & FROM_HANDLER);
}

static void report_until(lua_State *L, Loop *loop, Nanos until) {
  take_failures(L, loop, until);
  for (lua_Integer i = 1; lua_rawgeti(L, -1, i) != LUA_TNIL; i++, lua_pop(L, 1))
    report_promise(L, loop);
  lua_pop(L, 2);
}

void failures_report_all(lua_State *L, Loop *loop) {
  if (loop->failures.unobserved) report_until(L, loop, NEVER);
}

static int report_all(lua_State *L, Loop *loop) {
  failures_report_all(L, loop);
  return 0;
}

void failures_report_at_end(lua_State *L, Loop *loop) { loop_attempt(L, loop, report_all); }

/* Reports the failure of a rejected promise now, for evloop's own Lua code. */
static int report(lua_State *L, Loop *loop) {
  Promise *promise = promise_check(L, loop, 1);
  luaL_argcheck(L, promise->state == REJECTED, 1, "rejected promise expected");
  failure_observe(L, loop, 1);
  promise_push_first(L, promise, 1);
  bool cancelled = error_is_cancellation(L, loop, -1);
  lua_settop(L, 1);
  if (!cancelled) report_promise(L, loop);
  return 0;
}

static int on_error(lua_State *L, Loop *loop) {
  if (!lua_isnoneornil(L, 1)) check_callable(L, loop, 1);
  lua_settop(L, 1);
  registry_push(L, &handler);
  context_push_values(L, loop);
  registry_set(L, &handler_context);
  lua_pushvalue(L, 1);
  registry_set(L, &handler);
  return 1;
}

INTERNAL const Function failure_functions[] = {
    {"on_error", on_error, READS}, {"report", report, MUTATES}, {0}};
