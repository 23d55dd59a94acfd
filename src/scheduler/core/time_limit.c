/* with_timeout. A *time limit* cancels a part of a task: the call that it was made for. It is a
 * to-be-closed value beneath that call, so it needs no coroutine, an error keeps its traceback, and
 * closing it turns the cancellation into a time-out. */
#include "scheduler/diagnostics/diagnostics.h"

#include <stdio.h>

/* Once it has expired, its first user value says what the task was waiting for, and where. The
 * second has more fields for the error. */
typedef struct TimeLimit {
  Link link; /* in its task's `limits`, outermost first */
  Task *task;
  Timer timer;
  Nanos duration;
  uint64_t id; /* promises with a greater one were made inside it */
  uint16_t shields;
  uint8_t cancellations_raised; /* by its task, before it began */
  bool expired;
  int anchor; /* while it is in the list, as Lua skips a __close that it has no memory to call */
} TimeLimit;

static const Class limit_class;

uint64_t time_limit_cancelled_since(const Task *task) {
  LIST_EACH(link, task->limits) {
    const TimeLimit *limit = CONTAINER_OF(link, TimeLimit, link);
    if (limit->expired && limit->shields == task->shields) return limit->id;
  }
  return NOT_CANCELLED;
}

/* A timer that runs will end the task's wait, so the task keeps the loop alive. */
static void review(Loop *loop, Task *task) {
  task->limit_expired = false;
  task->promise.traits &= ~UNDER_WAY;
  LIST_EACH(link, task->limits) {
    if (CONTAINER_OF(link, TimeLimit, link)->expired)
      task->limit_expired = true;
    else
      task->promise.traits |= UNDER_WAY;
  }
  liveness_count(loop, &task->promise);
}

static void expire(Loop *loop, Timer *timer) {
  TimeLimit *limit = CONTAINER_OF(timer, TimeLimit, timer);
  Task *task = limit->task;
  lua_State *L = loop->co;
  limit->expired = true;
  const char *awaited = task->phase == TASK_WAITING ? task->waiter.on->kind->name : "its turn";
  review(loop, task);
  Visit visit = visit_begin(loop, &task->promise);
  if (task->phase == TASK_WAITING && task->waiter.on->anchor)
    promise_push(L, task->waiter.on);
  else
    lua_pushboolean(L, false);
  task_interrupt(L, loop, task);
  anchor_push(L, limit->anchor);
  lua_newtable(L);
  lua_pushvalue(L, -3);
  progress_add_to(L, lua_gettop(L) - 1);
  lua_setiuservalue(L, -2, 2);
  trace_push_place(L, task);
  lua_pushfstring(L, ", waiting for %s%s", awaited, lua_tostring(L, -1));
  lua_setiuservalue(L, -3, 1);
  lua_pop(L, 3);
  visit_end(L, loop, &task->promise, visit);
}

static int raise_timeout(lua_State *L, const TimeLimit *limit) {
  char duration[32];
  snprintf(duration, sizeof duration, "%.14g", (double)limit->duration / MILLISECOND);
  const char *wait = lua_getiuservalue(L, 1, 1) == LUA_TSTRING ? lua_tostring(L, -1) : "";
  error_push(L, "timeout", "timeout after %s ms in with_timeout%s", duration, wait);
  int error = lua_gettop(L);
  if (lua_getiuservalue(L, 1, 2) == LUA_TTABLE) {
    for (lua_pushnil(L); lua_next(L, -2);) lua_setfield(L, error, lua_tostring(L, -2));
  }
  lua_settop(L, error);
  return lua_error(L);
}

void time_limit_remove(lua_State *L, Loop *loop, Link *link) {
  TimeLimit *limit = CONTAINER_OF(link, TimeLimit, link);
  list_remove(&limit->task->limits, link);
  timer_stop(&loop->reactor, &limit->timer);
  anchors_return(L, &loop->anchors, limit->anchor);
  review(loop, limit->task);
}

/* The second argument is the error that is unwinding, or nil. A cancellation from further out goes
 * on its way, and a call that ended before any await had raised keeps its results. */
static int close_limit(lua_State *L, Loop *loop) {
  TimeLimit *limit = object_check(L, loop, 1, &limit_class);
  Task *task = limit->task;
  if (!link_in_use(&limit->link)) return 0;
  time_limit_remove(L, loop, &limit->link);
  if (!limit->expired || L != loop->running.leaf || task_doomed(task)) return 0;
  bool was_raised = task->cancellations_raised != limit->cancellations_raised;
  task->cancellations_raised = limit->cancellations_raised;
  lua_settop(L, 2);
  if (was_raised) requests_withdraw(L, loop, &task->requests, limit->id);
  if (!error_is_cancellation(L, loop, 2))
    return was_raised && lua_isnil(L, 2) ? raise_timeout(L, limit) : 0;
  trace_restore_failure(L, loop, &task->promise);
  return error_is_cancellation(L, loop, 2) ? raise_timeout(L, limit) : lua_error(L);
}

static const Function methods[] = {{"__close", close_limit, READS}, {0}};
static const Class limit_class = {.name = "time limit", .methods = methods};

/* A promise that is the only result is awaited, or its work would escape the limit. */
static int call_ended(lua_State *L, int status, lua_KContext loop) {
  if (lua_gettop(L) == 2 && promise_test(L, (Loop *)loop, 2)) {
    slot_push(L, (Loop *)loop, SLOT_AWAIT);
    lua_insert(L, 2);
    lua_callk(L, 1, LUA_MULTRET, 1, return_results);
  }
  return return_results(L, status, 1);
}

/* The arguments are the time, the function and its arguments. */
static int call_with_limit(lua_State *L, Loop *loop, Task *task, Nanos duration) {
  TimeLimit *limit = object_new(L, loop, &limit_class, sizeof *limit, 2);
  lua_replace(L, 1);
  lua_toclose(L, 1);
  limit->timer = (Timer){.deadline = loop_deadline(loop, duration), .fire = expire};
  limit->anchor = anchors_take(L, &loop->anchors, 1);
  limit->task = task;
  limit->duration = duration;
  limit->id = ++loop->serial;
  limit->shields = task->shields;
  limit->cancellations_raised = task->cancellations_raised;
  list_append(&task->limits, &limit->link);
  if (!timer_start(&loop->reactor, &limit->timer)) raise_no_memory(L);
  review(loop, task);
  lua_callk(L, lua_gettop(L) - 2, LUA_MULTRET, (lua_KContext)loop, call_ended);
  return call_ended(L, LUA_OK, (lua_KContext)loop);
}

/* Main code, and a generator that could yield from inside the limit, make the call in a task of its
 * own. That has an extra first result, so that it never adopts a promise. */

static int body(lua_State *L, Loop *loop) {
  (void)loop;
  lua_pushboolean(L, true);
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, return_results);
  return return_results(L, LUA_OK, 0);
}

/* However the call has ended, its caller gets the context values of the task at index 1. */
static int task_ended(lua_State *L, int status, lua_KContext loop) {
  if (((Loop *)loop)->used.contexts) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    context_push_values_of(L, 1);
    context_set_values(L, (Loop *)loop);
  }
  return status == LUA_OK || status == LUA_YIELD ? return_results(L, status, 2) : lua_error(L);
}

static LoopFunction with_timeout;

static int call_in_task(lua_State *L, Loop *loop) {
  loop_push_function(L, loop, body, READS, 0);
  loop_push_function(L, loop, with_timeout, READS, 0);
  lua_rotate(L, 1, 2);
  task_start(L, loop, task_create(L, loop, 1, lua_gettop(L) - 1));
  slot_push(L, loop, SLOT_AWAIT);
  lua_pushvalue(L, 1);
  int status = lua_pcallk(L, 1, LUA_MULTRET, 0, (lua_KContext)loop, task_ended);
  return task_ended(L, status, (lua_KContext)loop);
}

static int with_timeout(lua_State *L, Loop *loop) {
  Nanos duration = check_duration(L, 1);
  check_callable(L, loop, 2);
  loop_refuse_finaliser(L, loop, "call with_timeout");
  Task *task = loop->running.task;
  return task && L == task->co ? call_with_limit(L, loop, task, duration) : call_in_task(L, loop);
}

INTERNAL const Function time_limit_functions[] = {{"with_timeout", with_timeout, READS}, {0}};
