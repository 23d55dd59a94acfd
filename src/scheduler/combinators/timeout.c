#include "scheduler/combinators/timeout.h"

#include "scheduler/combinators/give_back.h"
#include "scheduler/core/cancel.h"
#include "scheduler/core/liveness.h"
#include "scheduler/core/promise_api.h"
#include "scheduler/diagnostics/error.h"
#include "scheduler/diagnostics/failures.h"

#include <stdio.h>

/* Its user value. */
#define INPUT 1

typedef struct Timeout {
  Promise promise;
  Waiter input;
  Timer timer;
  Nanos duration;
} Timeout;

static void push_input(lua_State *L, const Promise *promise) {
  promise_push(L, promise);
  lua_getiuservalue(L, -1, INPUT);
  lua_replace(L, -2);
}

/* Settles as the input on top has, and pops that. */
static void pass_on(lua_State *L, Loop *loop, Promise *promise) {
  claim_forward(((Timeout *)promise)->input.on, promise);
  promise_settle_like(L, loop, promise);
}

static void expire(lua_State *L, Loop *loop, Promise *promise) {
  Timeout *timeout = (Timeout *)promise;
  char duration[32];
  snprintf(duration, sizeof duration, "%.14g", (double)timeout->duration / MILLISECOND);
  error_push(L, loop, "timeout", "timeout after %s ms", duration);
  if (promise_pending(promise) && !promise_pending(timeout->input.on)) {
    push_input(L, promise);
    pass_on(L, loop, promise);
  }
  if (promise_pending(promise)) cancel_inputs(L, loop, promise);
  promise_reject(L, loop, promise);
}

static void timeout_fire(Loop *loop, Timer *timer) {
  promise_push(loop->co, &CONTAINER_OF(timer, Timeout, timer)->promise);
  promise_visit(loop->co, loop, expire);
}

/* The promise is anchored, and its input is at `index`. */
static void begin(lua_State *L, Loop *loop, Timeout *timeout, int index) {
  Promise *promise = &timeout->promise, *input = timeout->input.on;
  if (!promise_pending(input)) {
    lua_pushvalue(L, index);
    claim_take_over(input);
    pass_on(L, loop, promise);
    return;
  }
  promise_anchor(L, loop, input, index);
  promise->flags |= PINNED;
  if (!timer_running(&timeout->timer) && !timer_start(&loop->reactor, &timeout->timer))
    raise_no_memory(L);
  promise->flags |= UNDER_WAY;
  liveness_count(loop, promise);
  if (!link_in_use(&timeout->input.link)) promise_join(L, loop, input, &timeout->input);
  if (!input->kind->on_wait) return;
  lua_pushvalue(L, index);
  promise_visit(L, loop, promise_tell_wanted);
}

static void timeout_wanted(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->flags & UNDER_WAY) return;
  push_input(L, promise);
  begin(L, loop, (Timeout *)promise, -1);
  lua_pop(L, 1);
}

static void timeout_stop(lua_State *L, Loop *loop, Promise *promise) {
  (void)L;
  timer_stop(&loop->reactor, &((Timeout *)promise)->timer);
}

/* With nobody to hand it to, nothing may be taken. The timer goes on if it has work to cancel. */
static void timeout_deserted(lua_State *L, Loop *loop, Promise *promise) {
  Timeout *timeout = (Timeout *)promise;
  if (!timeout->input.on) return;
  uint32_t nature = timeout->input.on->flags;
  promise->flags &= ~UNDER_WAY;
  if (nature & (PASSIVE | TAKES)) promise_leave(L, loop, &timeout->input);
  if (nature & PASSIVE) timeout_stop(L, loop, promise);
  if (!timer_running(&timeout->timer)) promise->flags &= ~PINNED;
}

static void timeout_asked(lua_State *L, Loop *loop, Promise *promise) {
  if (promise->flags & UNDER_WAY) return;
  timeout_wanted(L, loop, promise);
  if (((Timeout *)promise)->timer.deadline <= reactor_now(&loop->reactor)) expire(L, loop, promise);
  if (!(promise->flags & (SETTLED | TAKES))) timeout_deserted(L, loop, promise);
  liveness_count(loop, promise);
}

static Waiter *timeout_inputs(lua_State *L, Promise *promise, Waiter *previous) {
  (void)L;
  return previous ? NULL : &((Timeout *)promise)->input;
}

static void timeout_heard(lua_State *L, Loop *loop, Waiter *waiter) {
  promise_push(L, waiter->on);
  pass_on(L, loop, waiter->owner);
}

static const Kind timeout_kind = {.name = "timeout",
                                  .flags = CLOCKED,
                                  .on_wait = timeout_wanted,
                                  .on_poll = timeout_asked,
                                  .on_abandon = timeout_deserted,
                                  .on_settle = timeout_stop,
                                  .next_input = timeout_inputs,
                                  .on_input = timeout_heard};

static int new_timeout(lua_State *L) {
  Loop *loop = loop_enter(L);
  Nanos duration = check_duration(L, 2);
  Promise *input = promise_peek(L, loop, 1);
  lua_settop(L, 1);
  if (!input && !(input = promise_coerce(L, loop, 1))) {
    promise_wrap(L, loop, FULFILLED);
    return 1;
  }
  Timeout *timeout = promise_new(L, loop, &timeout_kind, sizeof *timeout,
                                 input->flags & TAKES ? LASTING_INPUTS : INPUT);
  timeout->promise.flags |= input->flags & TAKES;
  timeout->input = (Waiter){.on = input, .owner = &timeout->promise};
  timeout->duration = duration;
  Nanos deadline = promise_pending(input) ? loop_deadline(loop, duration) : NEVER;
  timeout->timer = (Timer){.deadline = deadline, .fire = timeout_fire};
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, 2, INPUT);
  failure_observe(L, loop, input, 1);
  promise_pin(L, loop, &timeout->promise, 2);
  if (input->flags & TAKES) {
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, 2, LASTING_INPUTS);
  }
  if (!promise_waits_to_take(input)) begin(L, loop, timeout, 1);
  return 1;
}

const luaL_Reg timeout_functions[] = {{"timeout", new_timeout}, {NULL, NULL}};
