/* timeout: a promise that settles as its input does, unless its own timer fires first. */
#include "scheduler/diagnostics/diagnostics.h"

#include <stdio.h>

/* Its user values. One that TAKES keeps the input in the second too, for when it is reopened. */
enum { INPUT = 1, LASTING_INPUT };

typedef struct Timeout {
  Promise promise;
  Waiter input;
  Timer timer;
  Nanos duration;
} Timeout;

static void push_input(lua_State *L, const Promise *promise) {
  promise_push_user_value(L, promise, INPUT);
}

/* Settles as the input on top has, and pops that. */
static void pass_on(lua_State *L, Loop *loop, Promise *promise) {
  promise_hold(((Timeout *)promise)->input.on);
  promise_forward(L, loop, promise);
}

/* Pushes words such as "timer due in 5 ms" or "task spawned at app.lua:3". */
static const char *push_description(lua_State *L, Loop *loop, Promise *input) {
  lua_pushstring(L, input->kind->name);
  bool describes = input->anchor && input->kind->describe;
  lua_pushstring(L, describes ? " " : "");
  if (describes)
    input->kind->describe(L, loop, input);
  else if (is_task(input))
    trace_push_spawn(L, (Task *)input, "");
  else
    lua_pushliteral(L, "");
  lua_concat(L, 3);
  return lua_tostring(L, -1);
}

/* Once its waiters have left, its expiry only serves to cancel, and is no failure. */
static void expire(lua_State *L, Loop *loop, Promise *promise) {
  Timeout *timeout = (Timeout *)promise;
  if (!promise_pending(promise)) return;
  if (!promise_pending(timeout->input.on)) {
    push_input(L, promise);
    pass_on(L, loop, promise);
    return;
  }
  char duration[32];
  snprintf(duration, sizeof duration, "%.14g", (double)timeout->duration / MILLISECOND);
  const char *awaited = push_description(L, loop, timeout->input.on);
  error_push(L, "timeout", "timeout after %s ms, waiting for %s", duration, awaited);
  lua_remove(L, -2);
  push_input(L, promise);
  progress_add_to(L, lua_gettop(L) - 1);
  if (!(promise->traits & UNDER_WAY)) promise->flags |= OBSERVED;
  cancel_inputs(L, loop, promise);
  promise_reject(L, loop, promise);
}

static void fire(Loop *loop, Timer *timer) {
  promise_visit_anchored(loop->co, loop, &CONTAINER_OF(timer, Timeout, timer)->promise, expire);
}

/* The promise is anchored, and its input is at `index`. */
static void begin(lua_State *L, Loop *loop, Timeout *timeout, int index) {
  Promise *promise = &timeout->promise, *input = timeout->input.on;
  if (!promise_pending(input)) {
    lua_pushvalue(L, index);
    pass_on(L, loop, promise);
    return;
  }
  promise_anchor(L, loop, input, index);
  if (!timer_running(&timeout->timer) && !timer_start(&loop->reactor, &timeout->timer))
    raise_no_memory(L);
  promise->flags |= PINNED;
  promise->traits |= UNDER_WAY;
  liveness_count(loop, promise);
  if (!link_in_use(&timeout->input.link)) waiter_join(L, loop, input, &timeout->input);
  if (!input->kind->on_wait) return;
  lua_pushvalue(L, index);
  promise_visit(L, loop, promise_tell_wanted);
}

static void on_wait(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->traits & UNDER_WAY) return;
  push_input(L, promise);
  begin(L, loop, (Timeout *)promise, -1);
  lua_pop(L, 1);
}

static void stop(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  promise->traits &= ~UNDER_WAY;
  timer_stop(&loop->reactor, &((Timeout *)promise)->timer);
}

/* With nobody to hand it to, nothing may be taken. The timer goes on if it has work to cancel. */
static void on_abandon(lua_State *L, Loop *loop, Promise *promise) {
  Timeout *timeout = (Timeout *)promise;
  if (!timeout->input.on) return;
  unsigned traits = timeout->input.on->traits;
  promise->traits &= ~UNDER_WAY;
  if (traits & (PASSIVE | TAKES)) promise_leave_inputs(L, loop, promise);
  if (traits & PASSIVE) stop(L, loop, promise);
  if (!timer_running(&timeout->timer)) promise->flags &= ~PINNED;
}

static void on_poll(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->traits & UNDER_WAY) return;
  on_wait(L, loop, promise);
  if (((Timeout *)promise)->timer.deadline <= reactor_now(&loop->reactor)) expire(L, loop, promise);
  if (promise_pending(promise)) on_abandon(L, loop, promise);
  liveness_count(loop, promise);
}

static void on_reopen(lua_State *L, Loop *loop, Promise *promise) {
  lua_getiuservalue(L, -2, LASTING_INPUT);
  user_value_copy(L, -3, INPUT, -1);
  if (promise_unhold(((Timeout *)promise)->input.on)) promise_reclaim_later(L, loop);
}

static void on_input(lua_State *L, Loop *loop, Waiter *waiter) {
  promise_push(L, waiter->on);
  pass_on(L, loop, waiter->owner);
}

static const Kind timeout_kind = {.name = "timeout",
                                  .traits = UNHURRIED,
                                  .on_wait = on_wait,
                                  .on_poll = on_poll,
                                  .on_abandon = on_abandon,
                                  .on_settle = stop,
                                  .on_reopen = on_reopen,
                                  .next_input = promise_sole_input,
                                  .on_input = on_input};

/* Over an input that takes, it does not begin until it is wanted itself: until then it is not known
 * that anybody will get what is taken. */
static int new_timeout(lua_State *L, Loop *loop) {
  Nanos duration = check_duration(L, 2);
  Promise *input = promise_peek(L, loop, 1);
  lua_settop(L, 1);
  if (!input && !(input = promise_coerce(L, loop, 1))) {
    promise_wrap(L, loop, FULFILLED);
    return 1;
  }
  int user_values = input->traits & TAKES ? LASTING_INPUT : INPUT;
  Timeout *timeout =
      promise_create(L, loop, &timeout_kind, sizeof *timeout, user_values, SLOT_PROMISE_METATABLE);
  Promise *promise = &timeout->promise;
  promise->traits |= input->traits & TAKES;
  timeout->input = (Waiter){.on = input, .owner = promise};
  timeout->duration = duration;
  bool may_wait = promise_pending(input) || input->traits & TAKES;
  timeout->timer =
      (Timer){.deadline = may_wait ? loop_deadline(loop, duration) : NEVER, .fire = fire};
  for (int i = INPUT; i <= user_values; i++) {
    user_value_copy(L, 2, i, 1);
  }
  if (input->traits & TAKES) return 1;
  promise_anchor(L, loop, promise, 2);
  Visit visit = visit_begin(loop, promise);
  begin(L, loop, timeout, 1);
  visit_end(L, loop, promise, visit);
  return 1;
}

INTERNAL const Function timeout_functions[] = {{"timeout", new_timeout, MUTATES}, {0}};
